"""Who may use each route. A new route needs a row here, and `world.furnish` supplies what its {names} stand for.

`look` must answer the roles that it names, and refuse all others. `do` must change something for those roles, and
nothing for any other. The roles are those of `tests.lab`: what is acted on belongs to `owner`, in ai/a.
"""

from typing import Any, NamedTuple

from tests.portal.routes.world import PASSWORD

NOBODY = frozenset[str]()
ADMIN, OWNER = frozenset({"admin"}), frozenset({"owner"})
MANAGERS, OPERATORS, FINANCE = ADMIN | {"manager"}, ADMIN | {"operator"}, ADMIN | {"finance"}
PAYERS = MANAGERS | FINANCE
MEMBERS = MANAGERS | {"owner", "teammate"}  # Of ai/a.
PROJECT = MEMBERS | {"viewer"}
BRANCH = MANAGERS | {"viewer"}  # They have a role on ai itself.
JOB_SEERS, JOB_CONTROLLERS = PROJECT | OPERATORS, OWNER | MANAGERS | OPERATORS
USERS = JOB_SEERS | {"finance", "outsider"}
ANYONE = USERS | {"anonymous"}


class Row(NamedTuple):
    method: str
    url: str
    roles: frozenset[str]
    body: dict[str, Any]
    writes: bool


def look(request, roles, **body):
    return Row(*request.split(), roles, body, writes=False)


def do(request, roles, **body):
    return Row(*request.split(), roles, body, writes=True)


WHY = {"reason": "Because"}
JOB = {"project": "ai/a", "command": "true", "cluster": "main"}
UNDER_AI = {"cluster": "main", "parent": "ai"}
DAYS = {"first_day": "2030-01-03", "last_day": "2030-01-06"}
N1, N4 = ({"cluster": "main", "hosts": name, **WHY} for name in ("n1", "n4"))
RATE = {"first_day": "2030-01-02", "price": 1}

PAGES = [
    look("GET /", USERS),
    look("GET /healthz", ANYONE),
    look("GET /metrics", OPERATORS),
    look("GET /reports/", USERS),
    look("GET /reports/?budget=ai", BRANCH),
    look("GET /audit/", USERS),
    # Accounts.
    look("GET /login/", ANYONE),
    look("POST /login/sso/", ANYONE),
    look("GET /login/sso/callback/", ANYONE),
    look("POST /logout/", USERS),
    look("GET /account/", USERS),
    do("POST /account/", USERS, days=1),
    do(
        "POST /account/password/",
        OWNER,
        old_password=PASSWORD,
        new_password1="a new secret",
        new_password2="a new secret",
    ),
    do("POST /account/tokens/{token}/revoke/", OWNER),
    look("GET /account/notifications/", USERS),
    do("POST /account/notifications/", USERS, name="Hook", address="json://hooks.invalid/"),
    look("POST /account/notifications/topics/", USERS),
    do("POST /account/notifications/{destination}/test/", OWNER),
    do("POST /account/notifications/{destination}/remove/", OWNER),
    do("POST /account/notifications/{pager}/remove/", NOBODY),
    # Jobs.
    *(look(f"GET /jobs/{page}", USERS) for page in ("", "?whose=all", "queue/", "gpus/", "new/", "secrets/")),
    look("POST /jobs/new/waits/", USERS),
    do("POST /jobs/new/", MANAGERS, project="ai/b", command="true", cluster="main", gpus=1, nodes=1, queue="batch"),
    do("POST /jobs/cancel/", OWNER),
    do("POST /jobs/secrets/", USERS, name="NEW", value="x"),
    do("POST /jobs/secrets/KEY/delete/", OWNER),
    look("GET /jobs/{job}/", JOB_SEERS),
    look("GET /jobs/{job}/log/1/0/", OWNER | MANAGERS),
    do("POST /jobs/{job}/cancel/", JOB_CONTROLLERS),
    do("POST /jobs/{queued}/hold/", JOB_CONTROLLERS),
    do("POST /jobs/{held}/release/", JOB_CONTROLLERS),
    do("POST /jobs/{queued}/rank/", MANAGERS, ranked=1),
    do("POST /jobs/{job}/resubmit/", OWNER),
    look("GET /jobs/g{sweep}/", JOB_SEERS),
    *(do(f"POST /jobs/g{{sweep}}/{verb}/", JOB_CONTROLLERS) for verb in ("cancel", "hold", "release")),
    do("POST /jobs/g{sweep}/resubmit/", OWNER),
    # Budgets.
    *(look(f"GET /budgets/{page}", USERS) for page in ("", "requests/", "reviews/")),
    look("GET /budgets/new/", MANAGERS),
    do("POST /budgets/new/", MANAGERS, name="c", parent="{ai}"),
    look("GET /budgets/{a}/", PROJECT),
    look("GET /budgets/{a}/edit/", MANAGERS),
    do("POST /budgets/{a}/edit/", MANAGERS, name="c", parent="{ai}", default_min_runtime="1h"),
    do("POST /budgets/{a}/roles/", MANAGERS, user="outsider", role="manager"),
    look("GET /budgets/{a}/ask/", MEMBERS),
    do("POST /budgets/{b}/ask/", MANAGERS, points=1, justification="More"),
    look("GET /budgets/{ai}/shares/", MANAGERS),
    look("POST /budgets/{ai}/shares/", MANAGERS),
    look("GET /budgets/shares/", ADMIN),
    look("POST /budgets/shares/", ADMIN),
    do("POST /budgets/allocations/{allocation}/cancel/", MANAGERS, **WHY),
    do("POST /budgets/transfers/{transfer}/cancel/", MANAGERS, **WHY),
    look("GET /budgets/what-ifs/{what_if}/", MANAGERS),
    look("GET /budgets/requests/{request}/", PROJECT),
    do("POST /budgets/requests/{request}/", MANAGERS, action="decline", note="No", points=5),
    do("POST /budgets/requests/{request}/comments/", MEMBERS, text="Hm"),
    do("POST /budgets/requests/{request}/withdraw/", OWNER),
    do("POST /budgets/reviews/", MANAGERS, parent="{ai}", **DAYS),
    do("POST /budgets/reviews/schedule/", MANAGERS, parent="{ai}", every="month"),
    look("GET /budgets/reviews/{draft}/", BRANCH),
    look("POST /budgets/reviews/{draft}/", MANAGERS),
    do("POST /budgets/reviews/{draft}/step/", MANAGERS, action="discard", version=1),
    # Nodes.
    *(look(f"GET /nodes/{page}", USERS) for page in ("", "named/n1/", "maintenance/", "history/")),
    *(look(f"GET /nodes/{page}", OPERATORS) for page in ("preview/?hosts=n1", "health/", "executors/")),
    look("GET /nodes/health/settings/", OPERATORS),
    do("POST /nodes/drain/", OPERATORS, **N1),
    do("POST /nodes/stop-now/", OPERATORS, **N1),
    do("POST /nodes/resume/", OPERATORS, **N4),
    do("POST /nodes/maintenance/", OPERATORS, **N1, duration="1h"),
    do("POST /nodes/maintenance/{maintenance}/end/", OPERATORS, **WHY),
    do("POST /nodes/pause/", OPERATORS, pause="starts", **WHY),
    do("POST /nodes/executors/", OPERATORS, lasts="1h"),
    do("POST /nodes/executors/{executor}/revoke/", OPERATORS, **WHY),
    do("POST /nodes/enrolment-tokens/{enrolment}/withdraw/", OPERATORS),
    # Finance.
    *(look(f"GET /finance/{page}", PAYERS) for page in ("", "2030-01/", "2030-01.csv", "rates/", "cost-codes/")),
    do("POST /finance/2030-01/", FINANCE, budget="{a}", amount=1, **WHY),
    do("POST /finance/2029-12/close/", FINANCE),
    do("POST /finance/credits/{credit}/withdraw/", FINANCE),
    do("POST /finance/rates/", FINANCE, **RATE),
    do("POST /finance/rates/{rate}/remove/", FINANCE),
    do("POST /finance/cost-codes/", FINANCE, budget="{a}", code="New"),
    look("GET /finance/terms/", FINANCE),
    do("POST /finance/terms/", FINANCE, department_level=2),
    # Imports.
    *(look(f"{method} /import/{page}", ADMIN) for method in ("GET", "POST") for page in ("", "history/")),
    look("GET /import/export/members.csv", ADMIN),
]

_API = [
    look("GET schema/", ANYONE),
    look("GET docs/", ANYONE),
    look("GET no-such-route/", NOBODY),
    *(do(f"POST executor/{route}/", NOBODY) for route in ("sync", "logs", "enrol")),
    # Lists that each user gets their own part of.
    *(
        look(f"GET {route}/", USERS)
        for route in (
            *("me", "users", "tokens", "notices", "destinations", "allowed-prefixes", "audit", "jobs", "secrets"),
            *("gpus", "budgets", "allocations", "transfers", "caps", "requests", "requests/inbox", "reviews"),
            *("review-schedules", "nodes", "nodes/n1", "clusters", "clusters/main", "maintenance"),
        )
    ),
    *(look(f"GET {route}/?cluster=main", USERS) for route in ("usage", "outages", "reports/use", "reports/users/csv")),
    look("GET reports/use/?cluster=main&budget=ai", BRANCH),
    look("GET audit/{entry}/", PROJECT),
    # Accounts.
    do("POST login/", ANYONE, username="owner", password=PASSWORD),
    do("POST users/", ADMIN, username="new"),
    look("GET users/owner/", OWNER | ADMIN),
    do("PATCH users/owner/", ADMIN, is_superuser=True),
    do("PATCH users/owner/", ADMIN, password="a new secret"),
    *(look(f"POST users/owner/{verb}/", ADMIN) for verb in ("unlock", "unlink")),
    do("POST tokens/", USERS),
    do("DELETE tokens/{token}/", OWNER | ADMIN),
    do("POST destinations/", USERS, name="Hook", address="json://hooks.invalid/"),
    do("POST destinations/", ADMIN, name="Hook", address="json://hooks.invalid/", for_ops=True),
    do("PATCH destinations/{destination}/", OWNER, topics=[]),
    do("POST destinations/{destination}/test/", OWNER),
    do("DELETE destinations/{destination}/", OWNER),
    do("DELETE destinations/{pager}/", ADMIN),
    do("POST allowed-prefixes/", ADMIN, prefix="slack://"),
    do("DELETE allowed-prefixes/{prefix}/", ADMIN),
    # Jobs.
    do("POST jobs/", MEMBERS, **JOB),
    look("POST jobs/dry-run/", MEMBERS, **JOB),
    do("POST jobs/cancel/", OWNER, project="ai/a"),
    look("GET jobs/{job}/", JOB_SEERS),
    look("GET jobs/{job}/logs/", OWNER | MANAGERS),
    do("POST jobs/{job}/cancel/", JOB_CONTROLLERS),
    do("POST jobs/{queued}/hold/", JOB_CONTROLLERS),
    do("POST jobs/{held}/release/", JOB_CONTROLLERS),
    *(do(f"{method} jobs/{{queued}}/ranking/", MANAGERS) for method in ("POST", "DELETE")),
    do("POST jobs/{job}/resubmit/", OWNER),
    do("POST jobs/{job}/tunnels/", OWNER, port=8888),
    look("GET groups/{sweep}/", JOB_SEERS),
    *(do(f"POST groups/{{sweep}}/{verb}/", JOB_CONTROLLERS) for verb in ("cancel", "hold", "release")),
    do("POST groups/{sweep}/resubmit/", OWNER),
    do("POST secrets/", USERS, name="NEW", value="x"),
    do("DELETE secrets/KEY/", OWNER),
    # Budgets.
    do("POST budgets/", MANAGERS, name="c", parent="ai"),
    do("POST budgets/", ADMIN, name="c", parent=None),
    look("GET budgets/{a}/", PROJECT),
    do("PATCH budgets/{a}/", MANAGERS, name="c"),
    do("PATCH budgets/{a}/", ADMIN, parent="other"),
    look("GET budgets/{a}/members/", PROJECT),
    do("POST budgets/{a}/members/", MANAGERS, user="outsider", role="manager"),
    do("POST allocations/", MANAGERS, **UNDER_AI, shares={"a": 60, "b": 40}, **WHY),
    do("POST allocations/", ADMIN, cluster="main", parent=None, shares={"ai": 99}, **WHY),
    look("GET allocations/current/?cluster=main&parent=ai", BRANCH),
    look("GET allocations/{allocation}/", BRANCH),
    do("POST allocations/{allocation}/cancel/", MANAGERS, **WHY),
    do(
        "POST transfers/", MANAGERS, **UNDER_AI, receivers={"a": 1}, givers={"b": 1}, ends_at="2030-01-09T00:00Z", **WHY
    ),
    look("GET transfers/{transfer}/", BRANCH),
    do("POST transfers/{transfer}/cancel/", MANAGERS, **WHY),
    do("POST caps/", MANAGERS, cluster="main", budget="ai/a", gpus=1),
    do("POST caps/", ADMIN, cluster="main", budget="ai", gpus=1),
    do("POST what-ifs/", MANAGERS, **UNDER_AI, shares={"a": 60}),
    look("GET what-ifs/{what_if}/", MANAGERS),
    do("POST requests/", MANAGERS, cluster="main", budget="ai/b", points=1, justification="More"),
    look("GET requests/{request}/", PROJECT),
    do("POST requests/{request}/approve/", MANAGERS, givers={"b": 5}),
    do("POST requests/{request}/decline/", MANAGERS, note="No"),
    do("POST requests/{request}/comments/", MEMBERS, text="Hm"),
    do("POST requests/{request}/withdraw/", OWNER),
    do("POST reviews/", MANAGERS, **UNDER_AI, **DAYS),
    look("GET reviews/{draft}/", BRANCH),
    do("PATCH reviews/{draft}/", MANAGERS, note="Hm"),
    *(do(f"POST reviews/{{draft}}/{verb}/", MANAGERS) for verb in ("submit", "discard")),
    do("POST reviews/{submitted}/approve/", MANAGERS),
    do("POST reviews/{submitted}/reopen/", MANAGERS, **WHY),
    do("POST review-schedules/", MANAGERS, **UNDER_AI, every="month"),
    # Nodes.
    *(do(f"POST nodes/{route}/", OPERATORS, **WHY) for route in ("n1/drain", "n1/stop-now", "n4/resume")),
    *(do(f"POST hosts/{verb}/", OPERATORS, **N1) for verb in ("drain", "stop-now")),
    do("POST hosts/resume/", OPERATORS, **N4),
    look("POST hosts/preview/", OPERATORS, cluster="main", hosts="n1"),
    do("POST clusters/", ADMIN, name="new"),
    do("PATCH clusters/main/", ADMIN, settings={"launch_tries": 9}),
    do("PATCH clusters/main/", OPERATORS, policy={"starts_paused": True}),
    look("GET clusters/main/health/", OPERATORS),
    look("GET clusters/main/health-settings/", USERS),
    do("PATCH clusters/main/health-settings/", OPERATORS, repairs_paused=True),
    do("POST maintenance/", OPERATORS, **N1, duration="1h"),
    look("GET maintenance/{maintenance}/", USERS),
    do("POST maintenance/{maintenance}/end/", OPERATORS, **WHY),
    *(look(f"GET {route}/", OPERATORS) for route in ("findings", "enrolment-tokens", "executors", "executors/n1")),
    do("POST enrolment-tokens/", OPERATORS, cluster="main"),
    do("DELETE enrolment-tokens/{enrolment}/", OPERATORS),
    do("POST executors/n1/revoke/", OPERATORS, **WHY),
    # Finance.
    *(look(f"GET {route}/", PAYERS) for route in ("billing", "rates", "credits", "cost-codes", "statements")),
    *(look(f"GET statements/2030-01/{part}", PAYERS) for part in ("", "lines/", "csv/", "xlsx/")),
    do("POST statements/2029-12/close/", FINANCE),
    do("PATCH billing/", FINANCE, department_level=2),
    do("POST rates/", FINANCE, **RATE),
    do("DELETE rates/{rate}/", FINANCE),
    do("POST credits/", FINANCE, budget="ai/a", amount=1, **WHY),
    do("DELETE credits/{credit}/", FINANCE),
    do("POST cost-codes/", FINANCE, budget="ai/a", code="New"),
]
API = [row._replace(url=f"/api/v1/{row.url}") for row in _API]


def model(name, row, view, add=NOBODY, change=NOBODY, delete=NOBODY):
    """The admin's views of one model."""
    one = f"/admin/{name}/{{{row}}}"
    return [
        look(f"GET /admin/{name}/", view),
        look(f"POST /admin/{name}/add/", add),
        look(f"GET {one}/", MANAGERS),  # Only a redirect to the next.
        look(f"GET {one}/change/", view),
        look(f"POST {one}/change/", change),
        look(f"GET {one}/history/", view),
        do(f"POST {one}/delete/", delete, post="yes"),
    ]


ADMIN_SITE = [
    *(look(f"GET /admin/{page}", MANAGERS) for page in ("", "budgets/", "jsi18n/", "search/?s=a")),
    *(look(f"GET /admin/{page}", MANAGERS) for page in ("password_change/", "password_change/done/")),
    look("GET /admin/scheduler/", ADMIN),
    look("GET /admin/login/", NOBODY),  # It sends everyone to the portal's own.
    look("POST /admin/logout/", MANAGERS),
    look("GET /admin/no-such-page/", NOBODY),
    look("GET /admin/autocomplete/?app_label=budgets&model_name=membership&field_name=user", ADMIN),
    look("GET /admin/r/{job_type}/{job}/", MANAGERS),
    do("POST /admin/budgets/user/{owner}/password/", ADMIN, password1="a new secret", password2="a new secret"),
    *model("budgets/budget", "a", MANAGERS, add=MANAGERS, change=MANAGERS),
    *model("budgets/membership", "membership", MANAGERS, add=MANAGERS, change=MANAGERS, delete=MANAGERS),
    *model("budgets/allocation", "allocation", MANAGERS, add=MANAGERS),
    *model("budgets/transfer", "transfer", MANAGERS, add=MANAGERS),
    *model("budgets/cap", "cap", MANAGERS, add=MANAGERS, change=MANAGERS, delete=MANAGERS),
    *model("budgets/review", "draft", MANAGERS, add=MANAGERS, change=MANAGERS),
    *model("budgets/reviewschedule", "schedule", MANAGERS, add=MANAGERS, change=MANAGERS, delete=MANAGERS),
    *model("budgets/sharerequest", "request", MANAGERS),
    *model("budgets/user", "owner", ADMIN, add=ADMIN, change=ADMIN),
    *model("budgets/cluster", "cluster", ADMIN, add=ADMIN, change=ADMIN),
    *model("budgets/rate", "rate", ADMIN, add=ADMIN, change=ADMIN),
    *model("budgets/costcode", "cost_code", ADMIN, add=ADMIN, change=ADMIN),
    *model("budgets/credit", "credit", ADMIN),
    *model("budgets/closing", "closing", ADMIN),
    *model("budgets/charge", "charge", ADMIN),
    *model("budgets/auditentry", "entry", ADMIN),
    *model("budgets/allowedprefix", "prefix", ADMIN, add=ADMIN, delete=ADMIN),
    *model("budgets/destination", "pager", ADMIN, add=ADMIN, delete=ADMIN),
    *model("scheduler/clustersettings", "cluster", ADMIN, change=ADMIN),
    *model("scheduler/node", "node", ADMIN, change=ADMIN),
    *model("scheduler/job", "job", ADMIN),
    *model("scheduler/pool", "pool", ADMIN, add=ADMIN, change=ADMIN),
    *model("scheduler/allowance", "allowance", ADMIN, add=ADMIN, change=ADMIN),
    *model("scheduler/rental", "rental", ADMIN),
]
TABLE = [*PAGES, *API, *ADMIN_SITE]
