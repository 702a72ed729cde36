import pytest

from executors import repair
from tests.executors.health.support import Site
from tests.support import wait_until

SICK = '[[check]]\nname = "sick"\ncommand = "! ls HERE/sick"\n'


def step(command, more=""):
    return f'[[repair]]\nname = "mend"\ncommand = "echo {{node}} >>HERE/runs; {command}"\n{more}\n'


def runs(folder):
    return (folder / "runs").read_text().split() if (folder / "runs").exists() else []


def test_an_order_runs_once(tmp_path):
    (tmp_path / "sick").touch()
    site = Site(tmp_path, SICK + step("rm -f HERE/sick"))
    with site:
        assert site.shows("check:sick").repair_steps == ["mend"]
        for number in (1, 1, 2, 1):
            site.order(number, "mend")
            assert site.repaired().state == "healthy"
        assert (site.report().findings, site.report("b").repair) == ([], None)
    with site:
        site.order(2, "mend")
        assert (site.repaired().id, runs(tmp_path)) == (2, ["a", "a"])


@pytest.mark.parametrize(
    ("toml", "name", "cause"),
    [
        (step("echo no luck; exit 3"), "mend", "mend exited with status 3: no luck"),
        (step("sleep 600", "timeout = 0.2"), "mend", "mend did not finish in 0.2 s"),
        (step("true") + SICK, "mend", "Still unhealthy after mend: check:sick"),
        (step("true", "reboots = true\ntimeout = 0.3"), "mend", "mend did not"),
        (step("true"), "echo", "no repair step named 'echo'"),
    ],
    ids=["status", "timeout", "still sick", "no reboot", "unknown step"],
)
def test_a_failure_says_why(tmp_path, toml, name, cause):
    (tmp_path / "sick").touch()
    with Site(tmp_path, toml) as site:
        site.order(1, name)
        report = site.repaired()
    assert report.state == "failed"
    assert cause in report.detail


def test_a_step_outlives_the_executor(tmp_path):
    site = Site(tmp_path, step("until [ -e HERE/go ]; do sleep 0.05; done; exit 7", "timeout = 120"))
    with site:
        site.order(1, "mend")
    with site:
        site.order(1, "mend")
        assert site.report().repair.state == "running"
        (tmp_path / "go").touch()
        assert (site.repaired().detail, runs(tmp_path)) == ("mend exited with status 7", ["a"])


def test_a_reboot_is_awaited_and_the_node_may_settle_after_it(tmp_path, monkeypatch):
    boot = tmp_path / "boot_id"
    boot.write_text("first")
    monkeypatch.setattr(repair, "BOOT_ID", boot)
    slow = '[[check]]\nname = "up"\ncommand = "echo >>HERE/{node}.looks; test $(wc -l <HERE/{node}.looks) -gt 3"\n'
    rebooting = step("true", "reboots = true\nsettle = 3")
    with Site(tmp_path, rebooting) as site:
        site.order(1, "mend")
        wait_until((tmp_path / "state/health/a/status").exists, "the command to end")
        assert site.report().repair.state == "running"
    boot.write_text("second")
    with Site(tmp_path, rebooting + slow) as site:
        site.order(1, "mend")
        assert (site.repaired().state, runs(tmp_path)) == ("healthy", ["a"])


def test_a_step_that_cannot_be_recorded_is_not_run(tmp_path):
    with Site(tmp_path, step("true")) as site:
        (tmp_path / "state/health/a/repair.new").mkdir()
        site.order(1, "mend")
        assert (site.repaired().state, runs(tmp_path)) == ("failed", [])


def test_a_condition_that_the_portal_only_notes_fails_no_step(tmp_path):
    (tmp_path / "sick").touch()
    with Site(tmp_path, SICK + step("true")) as site:
        site.order(1, "mend", tolerated=["check:sick"])
        assert site.repaired().state == "healthy"
        site.shows("check:sick")
