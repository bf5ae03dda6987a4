"""The text on which `--engine` compares logits: prose, figures, code, and an end that recalls its start."""

TEXT = """\
The ferry to Skarvøy leaves at a quarter past six, and in winter it carries more sheep than people. \
Ingrid Halvorsen has been its skipper for nineteen years. She keeps the tide table under a mug, although \
she has not needed to look at it since her second season, and she still writes the weather into the log \
by hand.

On the morning of the storm the barometer fell from 1009 to 984 in four hours. There were 12 passengers, \
3 cars and a crate of medicine for the island's only nurse. "We can wait until noon," said the mate, "or \
we can go now and take the long way, behind the skerries." The long way is 14 miles, the short way is 9, \
and the boat makes 7 knots, so the difference comes to a little over forty minutes.

The harbour office works this out with a small program:

def crossing_minutes(miles, knots):
    if knots <= 0:
        raise ValueError("the speed must be positive")
    return round(60 * miles / knots)

for miles in (9, 14):
    print(miles, crossing_minutes(miles, 7))

Water is about eight hundred times as dense as air, which is why a slow wave can do more harm than a \
fast wind. When a swell runs into shallow water it slows down, grows steeper and finally breaks. Il vaut \
mieux arriver tard que jamais, as the cook likes to say.

They took the long way. By nine o'clock the nurse had her medicine, the 12 passengers were drinking \
coffee ashore, and Ingrid Halvorsen had lifted the mug, looked at the tide table for the first time \
since her second season, and written one word in the log of the ferry to Skarvøy.
"""
