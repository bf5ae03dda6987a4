"""What a form is, the extras that any form may have, and the list of forms. `systems` describes each."""
