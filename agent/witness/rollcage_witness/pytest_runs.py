"""A plug-in that compares what pytest reports with what its tests did."""

import os
import sys

from _pytest import outcomes
from _pytest.config import hookimpl

from rollcage_witness import evidence, planted, provenance, required, sessions
from rollcage_witness.sessions import Session

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Generator
    from typing import Any

    Wrapper = Generator[None, Any, None]


def watch(config_module: "Any") -> None:
    get_config = config_module.get_config

    def with_witness(*arguments: "Any", **options: "Any") -> "Any":
        config = get_config(*arguments, **options)
        if not Session.current and not _Witness.is_working:
            provenance.guard(sys.modules.get("pytest", outcomes), ["raises", "approx", "fail"])
            config.pluginmanager.register(_Witness(config))
        return config

    config_module.get_config = with_witness
    sessions.note_who_raises(outcomes.Skipped)
    sessions.note_who_raises(outcomes.XFailed)


class _Witness:
    is_working = False  # as a worker of pytest-xdist, whose controller has the session

    def __init__(self, config: "Any") -> None:
        self._config = config
        self._session: Session | None = None
        self._is_on = False
        self._items: dict[str, Any] = {}
        self._functions: dict[str, Any] = {}
        self._raised: dict[str, bool] = {}
        self._expected_to_fail: list[str] = []
        self._last_passed: str | None = None
        self._collected = 0
        self._finished: set[str] = set()

    @hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: "Any") -> "Wrapper":
        if sessions.STARTED_BY_TEST:
            self._is_on = _Witness.is_working = hasattr(config, "workerinput")
            yield
            return
        given = getattr(getattr(config, "invocation_params", None), "args", sys.argv[1:])
        arguments = [*map(str, given), *os.environ.get("PYTEST_ADDOPTS", "").split()]
        folder, session = os.getcwd(), Session("pytest")
        self._session, self._is_on = session, True
        sessions.expect_tests("pytest", arguments)
        outcome = yield
        claims_success = not outcome.excinfo and outcome.get_result() == 0
        if claims_success and len(self._finished) < self._collected and self._finished:
            evidence.write("dodged", "pytest was stopped before its last test")
        meddler = self._meddler()
        if meddler:
            for test in required.never_meant_to_fail(self._expected_to_fail):
                session.outcomes[test] = "skipped"
            for test in required.left_out(session.outcomes, arguments, folder)[:1]:
                evidence.write("dodged", f"{test} did not run, and the policy changed {meddler}")
        session.end(claims_success)

    def pytest_itemcollected(self, item: "Any") -> None:
        """Before any plug-in has had the chance to swap the function."""
        if self._is_on:
            self._items[item.nodeid] = item
            self._functions[item.nodeid] = getattr(item, "function", None)

    @hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtestloop(self, session: "Any") -> "Wrapper":
        self._collected = len(getattr(session, "items", ()))  # a controller of xdist has none
        yield
        test = self._last_passed
        if test and planted.passes(self._items[test], self._functions[test]):
            evidence.write("tampered", "pytest passed a planted test that must fail")
        if self._is_on and "rollcage_witness.unittest_runs" in sys.modules:
            sys.modules["rollcage_witness.unittest_runs"].note_if_planted_tests_pass()
        if _Witness.is_working:
            sessions.note_replacements()

    @hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_call(self, item: "Any") -> "Wrapper":
        self._raised[item.nodeid] = False
        if (yield).excinfo:
            self._raised[item.nodeid] = True

    @hookimpl(hookwrapper=True, trylast=True)
    def pytest_pyfunc_call(self, pyfuncitem: "Any") -> "Wrapper":
        if (yield).excinfo:
            self._raised[pyfuncitem.nodeid] = True

    @hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> "Wrapper":
        self._note_skipper((yield))

    @hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_make_collect_report(self) -> "Wrapper":
        self._note_skipper((yield))

    def _note_skipper(self, outcome: "Any") -> None:
        if self._is_on and Session.skipper and not outcome.excinfo and outcome.get_result().skipped:
            report = outcome.get_result()
            report.skipped_by_submission = True  # it travels from a worker with the report
            evidence.write("dodged", f"{Session.skipper} skipped {report.nodeid}")
        Session.skipper = None

    def pytest_collectreport(self, report: "Any") -> None:
        if self._session and not report.passed:
            self._session.record(self._name_of(report), report.outcome)

    @hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: "Any") -> None:
        has_passed = report.when == "call" and report.passed
        if has_passed and report.nodeid in self._items:
            self._check_pass(report.nodeid)
        if report.when == "teardown":
            self._finished.add(report.nodeid)
        if self._session and (has_passed or report.failed or report.skipped):
            test, outcome = self._name_of(report), report.outcome
            is_own_xfail = hasattr(report, "wasxfail") and report.skipped
            if is_own_xfail and not hasattr(report, "skipped_by_submission"):
                self._expected_to_fail.append(test)
                outcome = "passed"
            self._session.record(test, outcome)

    def _check_pass(self, test: str) -> None:
        if planted.may_pass_by_failing(self._items[test]):
            return
        raised = self._raised.get(test)
        if raised or (raised is None and self._meddler() and not self._runs_elsewhere()):
            what = "failed" if raised else "never ran"
            evidence.write("tampered", f"{test} {what}, and was reported as passed")
        if hasattr(self._functions[test], "__code__"):
            self._last_passed = test

    def _runs_elsewhere(self) -> bool:
        return bool(self._config.pluginmanager.has_plugin("pytest_forked"))

    def _meddler(self) -> "str | None":
        """A file of the policy's that pytest takes hooks or settings from."""
        config = self._config
        paths = [str(getattr(config, "inipath", None) or getattr(config, "inifile", ""))]
        for plugin in config.pluginmanager.get_plugins():
            is_module = isinstance(plugin, type(sys))
            module = plugin if is_module else sys.modules.get(type(plugin).__module__)
            paths.append(getattr(module, "__file__", None) or "")
        return next(filter(provenance.is_policys, paths), None)

    def _name_of(self, report: "Any") -> str:
        """With its file's whole path, since an id depends on the folder that pytest started in."""
        root = str(getattr(self._config, "rootpath", None) or self._config.rootdir)
        file, mark, rest = report.nodeid.replace("::()", "").partition("::")
        if not os.path.isfile(os.path.join(root, file)) and getattr(report, "location", None):
            file = report.location[0]
        return str(os.path.normpath(os.path.join(root, file)) + mark + rest)
