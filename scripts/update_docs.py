"""Rewrites the tables in docs/ that say what a table in the code says. Run `python scripts/update_docs.py`.

A page asks for one with the lines `<!-- generated: NAME -->` and `<!-- end -->`. NAME is a function here.
"""

import ast
import inspect
import re
from collections import defaultdict
from pathlib import Path

from shardcheck import plugin
from shardcheck.authoring import storing, tensors
from shardcheck.authoring.adapters.damage import defect as of_adapters
from shardcheck.authoring.defects.statements import defect as of_fragments
from shardcheck.authoring.tokens.defects import defect as of_tokens
from shardcheck.cli import build_app
from shardcheck.contract import limits as bounds
from shardcheck.forms.catalogue import EXTRAS, form_kind, form_names
from shardcheck.impls import BUILTINS
from shardcheck.impls.engines import ENGINES
from shardcheck.models.architectures import ARCHITECTURES
from shardcheck.models.architectures.relatives import RELATIVES
from shardcheck.reference.transforms import composing, pieces
from shardcheck.statements import expansion, operands, step_views

CHECKOUT = Path(__file__).parents[1]
BLOCK = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.S)


def options():
    yield "Option", "Meaning"
    for name, settings, text in plugin._OPTIONS:
        value = settings.get("metavar") or ",".join(settings.get("choices", ()))
        repeatable = ". Repeatable" * (settings.get("action") == "append")
        yield code(f"--impl-{name}={value}".rstrip("=")), text + repeatable


def commands():
    yield "Command", "Job"
    for name, command in _commands():
        words = [
            _spelt(each) if each.param_type_name == "option" else each.metavar or each.name.upper()
            for each in command.params
            if each.required or each.param_type_name == "argument"
        ]
        yield code(" ".join([name, *words])), command.help.partition("\n\n")[0]


def command_options():
    yield "Option", "Of", "Meaning"
    users = defaultdict(list)
    for name, command in _commands():
        for each in command.params:
            if each.param_type_name == "option" and not each.hidden:
                users[_spelt(each), each.help].append(name)
    for (option, text), names in sorted(users.items()):
        yield code(option), code(*names), text


def forms():
    yield "Form", "What it is", "Sizes", "Choices", "Further settings"
    for kind in map(form_kind, form_names()):
        choices = {key: values for key, values in kind.settings.items() if isinstance(values, tuple)}
        sizes = [key for key in kind.settings if key not in choices]
        chosen = "; ".join(f"`{key}`: {code(*values)}" for key, values in choices.items())
        yield code(kind.name), kind.summary.replace("*", r"\*"), code(*sizes), chosen, code(*kind.extras)


def extras():
    yield "Further setting", "Values"
    for name, extra in EXTRAS.items():
        yield code(name), code(*extra.choices)


def architectures():
    yield "Architecture", "What it is", "Variants"
    for each in ARCHITECTURES:
        summary = _summary("models.architectures", each.name.replace("-", "_"))
        yield code(each.name), summary, code(*each.variants, *each.settings, *each.large)


def vllm_architectures():
    yield "Kind", "Architectures"
    for kind, some in {"Built in": ARCHITECTURES, "Others": RELATIVES}.items():
        yield kind, code(*sorted(each.name for each in some if "vllm" in each.systems))


def implementations():
    yield "`--impl`", "What runs", "Extra"
    by_module = defaultdict(list)
    for name, builtin in BUILTINS.items():
        by_module[builtin.target.partition(":")[0], builtin.extra].append(name)
    for (module, extra), names in sorted(by_module.items(), key=lambda item: item[1]):
        yield code(*names), _summary("impls", module), code(extra) if extra else ""


def engines():
    yield "Engine", "What it runs", "Extra"
    for name, (module, extra) in ENGINES.items():
        yield code(name), _summary("impls.engines", module), code(extra)


def limits():
    yield "What", "At most"
    yield "A JSON or TOML file", f"{bounds.MAX_DOCUMENT_BYTES >> 30} GiB"
    yield "One file or one answer, where it is held in memory", f"{bounds.MAX_IN_MEMORY_BYTES >> 30} GiB"
    yield "What `expand` adds to the tensors of a `torch.save` file", f"{bounds.MAX_EXPANDED_BYTES >> 30} GiB"
    pickled = f"{bounds.PICKLED_VALUES:,}, and {bounds.PICKLED_VALUES_PER_BYTE} more for each of its bytes"
    yield "Values that a pickle unfolds into, with a shared one counted each time", pickled
    for what, limit in {
        "Levels of nesting in a pickle": bounds.MAX_PICKLE_NESTING,
        "Levels of nesting in JSON": bounds.MAX_NESTING,
        "Axes of a tensor": bounds.MAX_RANK,
        "Fragments in a request, or pieces that a layout makes": bounds.MAX_FRAGMENTS,
        "Ranks in a checkpoint": bounds.MAX_WORLD_SIZE,
        "Ranks in a layout": bounds.MAX_LAYOUT_RANKS,
        "Elements of padding that a layout gives one piece": bounds.MAX_PADDING_ELEMENTS,
        "Layers of a model, or heads in one layer": bounds.MAX_MODEL_LAYERS,
        "Heads in all the layers of a GGUF file": bounds.MAX_MODEL_HEADS,
        "Tensors of a model": bounds.MAX_MODEL_TENSORS,
        "Elements of a tiny model": bounds.MAX_MODEL_ELEMENTS,
        "Ranks in a model case": bounds.MAX_MODEL_RANKS,
        "Characters of a Megatron pipeline layout, with its repeats spelt out": bounds.MAX_MODEL_LAYOUT,
        "Names in a program of statements, once it is expanded": expansion.MAX_NAMES,
        "Pieces of one tensor that statements make": operands.MAX_PIECES,
        "Pieces of all the tensors that statements make": composing.MAX_TOTAL_PIECES,
        "Casts and permutations of one tensor": pieces.MAX_OPERATIONS,
        "Zeros that one `pad` adds": step_views.MAX_PADDING,
        "Tensors in a recipe": tensors.MAX_TENSORS,
        "Elements of a recipe's tensors": tensors.MAX_ELEMENTS,
        "Pieces that a recipe's layout makes": storing.MAX_PIECES,
        "Elements of one such piece, with its padding": 2 * tensors.MAX_ELEMENTS,
        "Elements of all those pieces, with replicas and padding": storing.MAX_STORED,
        "The sum, over a recipe's tensors, of pieces times elements": storing.MAX_WORK,
    }.items():
        yield what, f"{limit:,}"


def defects():
    return _kinds(of_fragments.kinds)


def adapter_defects():
    return _kinds({name: kind for name, kind in of_adapters.kinds.items() if name not in of_fragments.kinds})


def token_defects():
    return _kinds(of_tokens.kinds)


def code(*names):
    return ", ".join(f"`{name}`" for name in names)


def _kinds(kinds):
    yield "Kind", "Keys", "Change", "Grade"
    for name, (function, grade) in sorted(kinds.items()):
        _, *parameters = inspect.signature(function).parameters.values()
        keys = (code(key.name) if key.default is key.empty else f"[{code(key.name)}]" for key in parameters)
        yield code(name), ", ".join(keys), " ".join(function.__doc__.split()), grade


def _commands():
    return sorted(build_app().commands.items())


def _spelt(option):
    choices = ",".join(getattr(option.type, "choices", ()))
    return option.opts[0] if option.is_flag else f"{option.opts[0]} {option.metavar or choices or 'VALUE'}"


def _summary(package, module):
    """A module's first line. It is not imported, since its library may be absent."""
    path = CHECKOUT.joinpath("conformance/shardcheck", *package.split("."), *module.split("."))
    source = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    return ast.get_docstring(ast.parse(source.read_text(encoding="utf-8"))).splitlines()[0]


def _table(name):
    head, *rows = (
        "| " + " | ".join(cell.rstrip(".").replace("|", r"\|") for cell in row) + " |\n"
        for row in globals()[name]()
    )
    return "".join([head, "|---" * (head.count(" | ") + 1), "|\n", *rows])


def outdated():
    """The pages whose tables are not current, each with the text that it should have."""
    for page in sorted(CHECKOUT.glob("docs/**/*.md")):
        text = page.read_text(encoding="utf-8")
        current = BLOCK.sub(lambda found: f"{found[1]}\n{_table(found[2])}\n{found[3]}", text)
        if current != text:
            yield page, current


if __name__ == "__main__":
    for page, text in outdated():
        page.write_text(text, encoding="utf-8")
        print(f"wrote {page.relative_to(CHECKOUT)}")
