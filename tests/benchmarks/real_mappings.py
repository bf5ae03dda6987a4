"""Learn a real converter's mappings: python -m tests.benchmarks.real_mappings CONVERTER FOLDER MODEL...

CONVERTER is what --impl takes. It runs in this process, with its engine if it has one, on one case a model.
"""

import statistics
import sys
import time
from contextlib import redirect_stdout
from pathlib import Path

from shardcheck.authoring.sweeps.choosing import model_cases
from shardcheck.authoring.sweeps.probing import engine_cases
from shardcheck.contract.errors import InputError
from shardcheck.forms.form import Form
from shardcheck.models.from_transformers import specs_for
from shardcheck.runner import loading
from shardcheck.runner.clients import InProcess
from shardcheck.runner.engines import EngineRunner, has_engine, with_engine
from shardcheck.runner.mappings import Lesson, lessons
from shardcheck.runner.running import Runner

HF = Form.parse("hf:files=1")


def lesson_of(client, engine, model):
    specs = specs_for([model], ["any"])[:1]
    if engine:
        case, runner = engine_cases([], HF, specs, lambda _: False)[0], EngineRunner(client, engine, {})
    else:
        case, runner = model_cases([], HF, Form.parse("any"), specs)[1][0], Runner(client, {})
    outcome = runner.run(case)
    lesson = next(lessons(runner, [case], {case.id: outcome.verdict}), Lesson(model, None))
    is_held_back = outcome.failed or outcome.verdict == "unsupported"
    return lesson._replace(reason=f"{outcome.verdict}: {outcome.message}") if is_held_back else lesson


def main(converter, folder, *models):
    client, engine, lengths = InProcess(loading.load(converter)), None, []
    if has_engine(client.greeting):
        client.greeting = with_engine(client.greeting, None)
        engine = InProcess(loading.load(loading.ENGINE + client.greeting.engine))
    Path(folder).mkdir(parents=True, exist_ok=True)
    for model in models:
        start = time.process_time()
        try:
            with redirect_stdout(sys.stderr):
                lesson = lesson_of(client, engine, model)
        except InputError as error:
            lesson = Lesson(model, None, str(error))
        if lesson.text:
            lesson.file_in(Path(folder)).write_text(lesson.text)
            lengths.append(lesson.text.count("\n"))
        said = f"{lengths[-1]} lines" if lesson.text else " ".join(lesson.reason.split())[:300]
        print(f"{model:20} {time.process_time() - start:5.1f} s  {said}", flush=True)
    print(f"{len(lengths)} of {len(models)} learnt; the median has {statistics.median(lengths or [0])} lines")


if __name__ == "__main__":
    main(*sys.argv[1:])
