import pytest

from scheduler.models import Job

JOBS = "/api/v1/jobs/"
GOOD = {"project": "ai/a", "command": ["python", "train.py"]}


def test_a_job_is_created_with_the_documented_defaults(lab):
    response = lab.api(lab.owner).post(JOBS, GOOD)
    assert response.status_code == 201
    expected = {"state": "queued", "gpus": 1, "nodes": 1, "min_runtime": 3600, "time_limit": None, "resumable": True}
    expected |= {"attempts": [], "exit_code": None, "protected_until": None, "estimated_start": None}
    assert {name: response.json()[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("fields", "min_runtime"),
    [
        ({"min_runtime": "90m"}, 5400),
        ({"min_runtime": "02:00:00"}, 7200),
        ({"min_runtime": 0}, 0),
        ({"min_runtime": None}, 3600),
        ({"time_limit": "2h"}, 7200),
        ({"time_limit": "3d"}, 8 * 3600),
        ({"time_limit": 60}, 60),
    ],
)
def test_the_minimum_runtime(lab, fields, min_runtime):
    assert lab.api(lab.owner).post(JOBS, GOOD | fields).json()["min_runtime"] == min_runtime


BAD = [
    ({"project": "ai/aa"}, 400, "project", 'there is no project "ai/aa": did you mean "ai/a"?'),
    ({"project": "ai/b"}, 403, "project", "you are not a member of ai/b"),
    ({"cluster": "moon"}, 400, "cluster", "choose from main"),
    ({"min_runtime": "12h"}, 400, "min_runtime", "12h is over this cluster's limit of 8h"),
    ({"min_runtime": "2h", "time_limit": "1h"}, 400, "min_runtime", "over the job's time limit"),
    ({"min_runtime": 10}, 400, "min_runtime", "under this cluster's least of 5m"),
    ({"min_runtime": "soon"}, 400, "min_runtime", '"soon" is not a duration'),
    ({"min_runtime": -5}, 400, "min_runtime", "is not a duration"),
    ({"min_runtime": True}, 400, "min_runtime", "is not a duration"),
    ({"time_limit": 0}, 400, "time_limit", "must be from 1"),
    ({"min_runtme": "1h"}, 400, "min_runtme", 'did you mean "min_runtime"?'),
    ({"gpus": 9}, 400, "gpus", "8"),
    ({"gpus": 10**30}, 400, "gpus", "must be from 0"),
    ({"nodes": 3}, 400, "nodes", "2"),
    ({"nodes": 0}, 400, "nodes", "must be from 1"),
    ({"command": []}, 400, "command", "empty"),
    ({"command": ["a", 1]}, 400, "command", "list of strings"),
    ({"command": "x" * 200_000}, 400, "command", "over 128,000 bytes"),
    ({"command": "a\0b"}, 400, "detail", "command holds a NUL"),
    ({"env": {"A=B": "c"}}, 400, "env", "cannot be the name"),
    ({"queue": "vip"}, 400, "queue", "vip"),
    ({"queue": "service"}, 400, "queue", "a manager can grant"),
    ({"signal": "KILL"}, 400, "signal", "use TERM"),
]


def test_bad_input_names_its_cause_and_changes_nothing(lab, subtests):
    api = lab.api(lab.owner)
    for fields, status, field, cause in BAD:
        with subtests.test(str(fields)[:60]):
            response = api.post(JOBS, GOOD | fields)
            assert response.status_code == status
            said = response.json()[field]
            assert cause in (said if field == "detail" else said[0])
    assert not Job.objects.exists()


@pytest.mark.parametrize("body", [b"{", b"[]", b"null", b"[" * 100_000, b'{"project": "\\ud800"}', b"\xff"], ids=len)
def test_an_unreadable_body_is_a_400(lab, body):
    assert lab.api(lab.owner).post(JOBS, body, content_type="application/json").status_code == 400


def test_a_project_with_no_share_takes_only_unbudgeted_jobs(lab):
    api, job = lab.api(lab.outsider), GOOD | {"project": "other"}
    refused = api.post(JOBS, job)
    assert (refused.status_code, "no share" in refused.json()["project"][0]) == (400, True)
    assert api.post(JOBS, job | {"min_runtime": 0}).status_code == 201


def test_jobs_go_to_leaves_and_viewers_submit_none(lab):
    assert lab.api(lab.manager).post(JOBS, GOOD | {"project": "ai"}).status_code == 400
    assert lab.api(lab.viewer).post(JOBS, GOOD).status_code == 403
    assert lab.api(lab.manager).post(JOBS, GOOD).status_code == 201


def test_an_idempotency_key_is_per_user_and_per_body(lab):
    def post(user, **fields):
        return lab.api(user).post(JOBS, GOOD | fields, headers={"Idempotency-Key": "k"})

    first = post(lab.owner).json()["id"]
    assert post(lab.owner).json()["id"] == first
    assert post(lab.owner, gpus=2).status_code == 409
    assert post(lab.teammate).json()["id"] != first
    assert Job.objects.count() == 2


def test_what_a_back_end_cannot_do_is_refused_with_the_reason(lab):
    lab.executors["n2"].abilities.remove("chosen_signal")
    lab.settle()
    refused = lab.api(lab.owner).post(JOBS, GOOD | {"signal": "USR1"})
    assert refused.json() == {"signal": ["the paper back end of main cannot send any signal but TERM"]}


def test_the_environment_reaches_the_executor_and_nobody_else(lab):
    created = lab.api(lab.owner).post(JOBS, GOOD | {"env": {"KEY": " hunter2 "}})
    lab.settle()
    job = Job.objects.get()
    (launch,) = lab.executor_of(job).launches.values()
    assert launch.env["KEY"] == " hunter2 "
    assert "hunter2" not in f"{created.content} {Job.objects.values().get()}"


def test_each_role_sees_and_changes_only_its_own(lab):
    job = lab.submit()
    lab.settle()
    expected = {
        lab.outsider: [404, 404, 404],
        lab.rival: [404, 404, 404],
        lab.viewer: [200, 403, 403],
        lab.teammate: [200, 403, 403],
        lab.manager: [200, 200, 403],  # Not inside the minimum runtime.
        lab.operator: [200, 403, 200],
        lab.owner: [200, 200, 200],
    }
    for user, statuses in expected.items():
        api, url = lab.api(user), f"{JOBS}{job.pk}/"
        seen = [api.get(url), api.get(f"{url}logs/"), api.post(f"{url}cancel/")]
        assert [response.status_code for response in seen] == statuses, user
        assert len(api.get(JOBS).json()["results"]) == (statuses[0] == 200)


def test_a_finished_job_cannot_be_cancelled(lab):
    job = lab.submit()
    lab.settle()
    lab.finish(job)
    assert lab.api(lab.owner).post(f"{JOBS}{job.pk}/cancel/").status_code == 409
