"""Engine cases, put to a converter and an engine in this process."""

from functools import cache
from types import SimpleNamespace

from shardcheck.authoring.sweeps.probing import engine_cases
from shardcheck.corpus.discovery import load_corpus
from shardcheck.forms.form import Form
from shardcheck.models.catalogue import builtin_models
from shardcheck.models.from_transformers import specs_for
from shardcheck.runner.clients import InProcess
from shardcheck.runner.engines import EngineRunner, with_engine


@cache
def _frozen():
    return [case for case in load_corpus().cases.values() if case.needs_engine]


@cache
def cases_of(model, reads="hf"):
    """By setting. The model's own case is under None."""
    specs = [builtin_models()[model]] if model in builtin_models() else specs_for([model], ["any"])
    return {case.deferred.get("setting"): case for case in engine_cases(_frozen(), Form.parse(reads), specs)}


def verdict_on(convert, engine, model, setting=None, reads="hf"):
    client = InProcess(SimpleNamespace(convert_model=convert, logits=engine, reads=reads))
    client.greeting = with_engine(client.greeting, None)
    cases = cases_of(model, reads)
    return EngineRunner(client, client, {cases[None].id: cases[None]}).run(cases[setting])


def unchanged(request):
    return request.checkpoint
