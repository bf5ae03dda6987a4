"""A small corpus, and reports on it from real runs."""

import copy
import json
import re
from dataclasses import replace
from functools import cache

from shardcheck.contract.errors import Unsupported
from shardcheck.corpus.case import CASE_FILE, case_files
from shardcheck.corpus.index import corpus_digest
from shardcheck.impls.reference import Reference
from shardcheck.suite.items import as_result
from shardcheck.tensors.digests import digest_bytes
from tests.helpers import cases_of, outcomes
from tests.model_helpers import model_case

RECIPES = [
    """
    family = "rows"
    name = "to-columns"
    purpose = "Rows taken for columns."
    tensors = { w = [4, 6] }
    source = { mesh = { tp = 2 }, shard = [{ match = "*", dims = { tp = 0 } }] }
    target = { mesh = { tp = 2 }, shard = [{ match = "*", dims = { tp = 1 } }] }
    defect = [{ name = "gap", purpose = "A lost shard.", kind = "drop_fragment", fragment = "w@1" }]
    """,
    """
    family = "padded"
    name = "vocabulary"
    purpose = "Padding left dirty."
    tensors = { w = [5, 2] }
    target = { mesh = { tp = 2 }, shard = [{ match = "*", dims = { tp = 0 }, pad_to = 2 }] }
    """,
]
CASES = [
    replace(case, digest=digest_bytes(case_files(case)[CASE_FILE]))
    for recipe in RECIPES
    for case in cases_of(recipe)
]
HOSTILE = (
    "</script><script>window.hit=1</script><img src=x onerror=window.hit=1><!-- \"'&amp; {{ 7*7 }} "
    "a|b \\| `c` **d** _e_ [f](g) ![h](i) ~~j~~ $k$ http://l.test www.m.test \x1b[31m \u202e \ud800\n# n"
)


class Sloppy(Reference):
    """Spoils the first and the last element of rank 1's tensor."""

    def reshard(self, request):
        tensors = super().reshard(request)
        tensors["rank1/w"].view(-1)[[0, -1]] = -1
        return tensors


class Idle:
    def reshard(self, request):
        raise Unsupported("not today")


class Transposer(Reference):
    statements = ("w^T -> kernel",)

    def reshard(self, request):
        tensors = super().reshard(request)
        tensors["rank0/kernel"][0, 1] = -1
        return tensors


def report_of(implementation, version="1.0", cases=CASES):
    declared = {"statements": getattr(implementation, "statements", None)}
    found = outcomes(implementation, cases)
    results = [as_result(case, found[case.id], f"pytest --impl-select={case.id}") for case in cases]
    return {
        "version": 1,
        "implementation": {
            "name": implementation.__name__,
            "version": version,
            "declared": json.loads(json.dumps(declared)),
        },
        "corpus_digest": corpus_digest(cases),
        "results": json.loads(json.dumps(results)),
    }


class Merger(Reference):
    """Spoils one tensor of layer 1, where the source has several ranks."""

    def convert_model(self, request):
        (tensors,) = super().convert_model(request)
        if request.source_ranks > 1:
            tensors["model.layers.1.self_attn.k_proj.weight"] = -tensors[
                "model.layers.1.self_attn.k_proj.weight"
            ]
        return tensors


@cache
def model_report():
    """On cases that are in no corpus, as those made for a run are."""
    conversions = [("llama-tied", "dcp:world=1"), ("llama-tied", "dcp:world=2"), ("qwen2", "hf")]
    cases = [
        model_case(model, source, family="swept", name=f"case-{number}")
        for number, (model, source) in enumerate(conversions)
    ]
    return report_of(Merger, cases=cases) | {"corpus_digest": corpus_digest(CASES)}


def with_verdicts(report, name, *verdicts):
    """Its cases are rows/to-columns, its invalid twin, and padded/vocabulary."""
    results = [result | {"verdict": v} for result, v in zip(report["results"], verdicts, strict=True)]
    return report | {"implementation": {"name": name, "version": "1.0"}, "results": results}


def hostile_report():
    """Every text that a report can hold is hostile."""
    report = report_of(Sloppy)
    report["implementation"] = {"name": HOSTILE, "version": HOSTILE}
    texts = dict.fromkeys(("case", "operation", "message", "purpose", "rerun", "cause"), HOSTILE)
    bad = copy.deepcopy(report["results"][0]) | texts | {"features": [HOSTILE], "codes": [HOSTILE]}
    report["results"] += [bad, bad | {"case": "__proto__", "known_failure": HOSTILE}]
    model = dict.fromkeys(("model", "source_form", "target_form"), HOSTILE) | {"wrong_tensors": [HOSTILE]}
    report["results"].append(bad | model | {"case": "model/hostile"})
    return report


def write_reports(folder, *reports):
    paths = [folder / f"report-{number}.json" for number in range(len(reports))]
    for path, report in zip(paths, reports, strict=True):
        path.write_text(json.dumps(report))
    return paths


def write_cases(folder):
    for case in CASES:
        for name, data in case_files(case).items():
            (folder / case.id / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / case.id / name).write_bytes(data)
    return folder


def page_data(html):
    return json.loads(re.search(r'<script id="data"[^>]*>(.*?)</script>', html, re.DOTALL)[1])
