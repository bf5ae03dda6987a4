"""Which cases a run holds, and which of them are known to fail."""

from fnmatch import fnmatchcase
from pathlib import Path

from shardcheck.contract.errors import InputError, Unsupported
from shardcheck.contract.operations import PROFILES
from shardcheck.contract.protocol import Greeting
from shardcheck.contract.text import suggestion
from shardcheck.corpus.case import Case
from shardcheck.corpus.discovery import Corpus
from shardcheck.impls import known_failures_file
from shardcheck.runner import known_failures
from shardcheck.runner.known_failures import KnownFailure
from shardcheck.runner.running import Runner
from shardcheck.suite.options import Options


def chosen_profile(options: Options, greeting: Greeting, corpus: Corpus) -> str | None:
    known = sorted({*PROFILES, *(case.profile for case in corpus.cases.values() if case.profile)})
    for profile in (options.profile, greeting.profile):
        if profile is not None and profile not in known:
            raise InputError(f"there is no profile {profile!r}; the profiles are {', '.join(known)}")
    return options.profile or greeting.profile


def select(options: Options, corpus: Corpus, profile: str | None) -> list[Case]:
    cases = [
        case
        for case in corpus.cases.values()
        if any(fnmatchcase(case.id, pattern) for pattern in options.select or ["*"])
        and options.grade in (None, case.grade)
        # A class's profile picks among our cases. The user's own are there because they should run.
        and (
            profile in (None, case.profile)
            or not (options.profile or case.profile or case.id in corpus.builtin_ids)
        )
    ]
    if not cases and not options.fuzz:
        filters = [f"--impl-select={pattern}" for pattern in options.select or ()]
        filters += [
            f"the {name} {value}" for name, value in (("grade", options.grade), ("profile", profile)) if value
        ]
        families = {f"{case_id.partition('/')[0]}/*" for case_id in corpus.cases}
        hint = suggestion(options.select[0], [*corpus.cases, *families]) if options.select else ""
        raise InputError(f"no case matches {' and '.join(filters)}{hint}")
    return cases


def check_declaration(runner: Runner, cases: list[Case]) -> None:
    """Declared statements must fit at least one case, or the run would only skip."""
    misfits = []
    for case in cases:
        if runner.client.greeting.statements is not None and case.operation == "reshard" and not case.codes:
            try:
                runner.restate(case)
            except Unsupported as unsupported:
                misfits.append(f"in {case.id}: {str(unsupported).splitlines()[-1]}")
            else:
                return
    if misfits:
        raise InputError(
            f"the declared statements fit none of {len(misfits)} cases; {misfits[0]}. "
            "For tensor names of your own, use shardcheck.check or --impl-cases"
        )


def expected_failures(options: Options, greeting: Greeting, corpus: Corpus) -> dict[str, KnownFailure]:
    expected: dict[str, KnownFailure] = {}
    if corpus.builtin_ids and (own := known_failures_file(options.impl)):
        expected |= known_failures.load(own, greeting.version, corpus.builtin_ids)
    if options.known_failures:
        hint = "" if corpus.builtin_ids else "; --impl-cases=builtin adds the built-in cases"
        expected |= known_failures.load(Path(options.known_failures), greeting.version, corpus.cases, hint)
    if options.write_known_failures and Path(options.write_known_failures).exists():
        known_failures.read(Path(options.write_known_failures), greeting.version)
    return expected
