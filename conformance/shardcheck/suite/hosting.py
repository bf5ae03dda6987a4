"""Living in a host project, whose hooks were written for its own tests."""

from collections.abc import Generator

import pytest

from shardcheck.suite.items import SuiteItem

_LOGGING = "logging-plugin"


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(
    session: pytest.Session, config: pytest.Config, items: list[pytest.Item]
) -> Generator[None]:
    """A host's hook may assume anything of an item. If it fails, it is run again on the host's alone."""
    ours = [item for item in items if isinstance(item, SuiteItem)]
    theirs = [item for item in items if not isinstance(item, SuiteItem)]
    try:
        yield
    except Exception:
        if not ours:
            raise
        hook = config.hook.pytest_collection_modifyitems
        hook(session=session, config=config, items=theirs)
        foreign = [
            each.plugin for each in hook.get_hookimpls() if _package(each.function) != _package(pytest.Item)
        ]
        config.pluginmanager.subset_hook_caller(hook.name, foreign)(
            session=session, config=config, items=ours
        )
        items[:] = [*theirs, *ours]


@pytest.hookimpl(wrapper=True)
def pytest_runtestloop(session: pytest.Session) -> Generator[None, object, object]:
    """Capturing logs visits each of torch's loggers six times a case, and a worker's logs are not here."""
    config, manager = session.config, session.config.pluginmanager
    has_host = config.args or any(name.endswith("conftest.py") for name, _ in manager.list_name_plugin())
    is_needed = has_host or config.getoption("usepdb", False)
    capturing = None if is_needed else manager.unregister(name=_LOGGING)
    try:
        return (yield)
    finally:
        if capturing:
            manager.register(capturing, _LOGGING)


def _package(defined: object) -> str:
    return defined.__module__.partition(".")[0]
