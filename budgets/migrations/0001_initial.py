import django.contrib.auth.models
import django.contrib.auth.validators
import django.core.serializers.json
import django.core.validators
import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models

import budgets.models.fields


class Migration(migrations.Migration):
    initial = True
    dependencies = [("auth", "0012_alter_user_first_name_max_length")]
    operations = [
        migrations.CreateModel(
            name="AllowedPrefix",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "prefix",
                    models.CharField(
                        help_text="A service, as in slack://, or a host, as in jsons://hooks.example.org/",
                        max_length=200,
                        unique=True,
                    ),
                ),
            ],
            options={"verbose_name_plural": "allowed prefixes", "ordering": ["prefix"]},
        ),
        migrations.CreateModel(
            name="Billing",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("time_zone", models.CharField(default="UTC", help_text="Where days and months begin.", max_length=64)),
                (
                    "currency",
                    models.CharField(
                        default="USD",
                        max_length=3,
                        validators=[
                            django.core.validators.RegexValidator("\\A[A-Z]{3}\\Z", "Give a code such as USD or EUR.")
                        ],
                    ),
                ),
                (
                    "department_level",
                    models.PositiveSmallIntegerField(
                        default=1,
                        help_text="1 makes each top budget a department, 2 each of their children.",
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(10),
                        ],
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Cluster",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "name",
                    models.CharField(
                        max_length=64,
                        unique=True,
                        validators=[
                            django.core.validators.RegexValidator(
                                "\\A\\w[\\w.-]*\\Z",
                                "A name holds letters, digits, dots, dashes and underscores, and starts with a letter or digit.",
                            )
                        ],
                    ),
                ),
                ("description", models.CharField(blank=True, max_length=200)),
            ],
            options={"ordering": ["name"]},
        ),
        migrations.CreateModel(
            name="Budget",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "name",
                    models.CharField(
                        max_length=64,
                        validators=[
                            django.core.validators.RegexValidator(
                                "\\A\\w[\\w.-]*\\Z",
                                "A name holds letters, digits, dots, dashes and underscores, and starts with a letter or digit.",
                            )
                        ],
                    ),
                ),
                ("path", models.CharField(editable=False, max_length=600, unique=True)),
                ("description", models.CharField(blank=True, max_length=200)),
                (
                    "archived",
                    models.BooleanField(
                        default=False, help_text="An archived budget keeps its history and takes no jobs."
                    ),
                ),
                (
                    "default_min_runtime",
                    budgets.models.fields.SecondsField(
                        default=3600, help_text="For jobs that name neither a minimum runtime nor a time limit."
                    ),
                ),
                (
                    "allows_services",
                    models.BooleanField(default=False, help_text="Its members may use the service queue."),
                ),
                ("lft", models.PositiveIntegerField(editable=False)),
                ("rght", models.PositiveIntegerField(editable=False)),
                ("tree_id", models.PositiveIntegerField(db_index=True, editable=False)),
                ("level", models.PositiveIntegerField(editable=False)),
                (
                    "parent",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="children",
                        to="budgets.budget",
                    ),
                ),
            ],
            options={"abstract": False},
        ),
        migrations.CreateModel(
            name="User",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("password", models.CharField(max_length=128, verbose_name="password")),
                ("last_login", models.DateTimeField(blank=True, null=True, verbose_name="last login")),
                (
                    "is_superuser",
                    models.BooleanField(
                        default=False,
                        help_text="Designates that this user has all permissions without explicitly assigning them.",
                        verbose_name="superuser status",
                    ),
                ),
                (
                    "username",
                    models.CharField(
                        error_messages={"unique": "A user with that username already exists."},
                        help_text="Required. 150 characters or fewer. Letters, digits and @/./+/-/_ only.",
                        max_length=150,
                        unique=True,
                        validators=[django.contrib.auth.validators.UnicodeUsernameValidator()],
                        verbose_name="username",
                    ),
                ),
                ("first_name", models.CharField(blank=True, max_length=150, verbose_name="first name")),
                ("last_name", models.CharField(blank=True, max_length=150, verbose_name="last name")),
                ("email", models.EmailField(blank=True, max_length=254, verbose_name="email address")),
                (
                    "is_staff",
                    models.BooleanField(
                        default=False,
                        help_text="Designates whether the user can log into this admin site.",
                        verbose_name="staff status",
                    ),
                ),
                (
                    "is_active",
                    models.BooleanField(
                        default=True,
                        help_text="Designates whether this user should be treated as active. Unselect this instead of deleting accounts.",
                        verbose_name="active",
                    ),
                ),
                ("date_joined", models.DateTimeField(default=django.utils.timezone.now, verbose_name="date joined")),
                (
                    "is_operator",
                    models.BooleanField(
                        default=False, help_text="May drain nodes and stop any job.", verbose_name="operator"
                    ),
                ),
                (
                    "is_finance",
                    models.BooleanField(
                        default=False,
                        help_text="May see every statement, set rates, give credits and close months.",
                        verbose_name="finance",
                    ),
                ),
                (
                    "unix_account",
                    models.CharField(
                        blank=True,
                        help_text="The account that this user's jobs run as, on executors that run as root.",
                        max_length=64,
                        validators=[
                            django.core.validators.RegexValidator(
                                "\\A[A-Za-z_][A-Za-z0-9_.@-]*\\Z", "This is not a Unix account name."
                            )
                        ],
                    ),
                ),
                (
                    "login_epoch",
                    models.PositiveIntegerField(default=0, editable=False, help_text="Raising it ends every login."),
                ),
                (
                    "groups",
                    models.ManyToManyField(
                        blank=True,
                        help_text="The groups this user belongs to. A user will get all permissions granted to each of their groups.",
                        related_name="user_set",
                        related_query_name="user",
                        to="auth.group",
                        verbose_name="groups",
                    ),
                ),
                (
                    "user_permissions",
                    models.ManyToManyField(
                        blank=True,
                        help_text="Specific permissions for this user.",
                        related_name="user_set",
                        related_query_name="user",
                        to="auth.permission",
                        verbose_name="user permissions",
                    ),
                ),
                (
                    "default_project",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="budgets.budget",
                    ),
                ),
            ],
            options={"verbose_name": "user", "verbose_name_plural": "users", "abstract": False},
            managers=[("objects", django.contrib.auth.models.UserManager())],
        ),
        migrations.CreateModel(
            name="AuditEntry",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("at", models.DateTimeField(db_index=True, default=django.utils.timezone.now)),
                ("action", models.CharField(help_text='A noun and a verb: "shares.set", "node.drain".', max_length=64)),
                ("subject", models.TextField()),
                ("reason", models.TextField(blank=True)),
                ("before", models.JSONField(encoder=django.core.serializers.json.DjangoJSONEncoder, null=True)),
                ("after", models.JSONField(encoder=django.core.serializers.json.DjangoJSONEncoder, null=True)),
                (
                    "actor",
                    models.ForeignKey(
                        help_text="Empty: fairhour itself.",
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "budget",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.PROTECT, related_name="+", to="budgets.budget"
                    ),
                ),
            ],
            options={"verbose_name_plural": "audit entries", "ordering": ["-id"]},
        ),
        migrations.CreateModel(
            name="Closing",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("month", models.DateField(unique=True)),
                ("at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "author",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to=settings.AUTH_USER_MODEL
                    ),
                ),
            ],
            options={"ordering": ["month"]},
        ),
        migrations.CreateModel(
            name="PostingMark",
            fields=[
                (
                    "cluster",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="posting_mark",
                        serialize=False,
                        to="budgets.cluster",
                    ),
                ),
                ("last_charge", models.BigIntegerField()),
            ],
        ),
        migrations.CreateModel(
            name="Allocation",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("reason", models.CharField(max_length=500)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("starts_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("cancelled", models.BooleanField(default=False, help_text="Called off before it started.")),
                (
                    "author",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to=settings.AUTH_USER_MODEL
                    ),
                ),
                (
                    "parent",
                    models.ForeignKey(
                        blank=True,
                        help_text="Leave empty to divide the whole cluster.",
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="allocations",
                        to="budgets.budget",
                    ),
                ),
                (
                    "cluster",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="allocations", to="budgets.cluster"
                    ),
                ),
            ],
            options={"ordering": ["-starts_at", "-id"]},
        ),
        migrations.CreateModel(
            name="CostCode",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("code", models.CharField(max_length=64)),
                (
                    "budget",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE, related_name="cost_code", to="budgets.budget"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Credit",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("month", models.DateField(db_index=True)),
                ("ancestry", models.TextField()),
                ("amount", models.DecimalField(decimal_places=2, max_digits=14)),
                ("reason", models.CharField(max_length=500)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "author",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to=settings.AUTH_USER_MODEL
                    ),
                ),
                (
                    "budget",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to="budgets.budget"
                    ),
                ),
            ],
            options={"ordering": ["-id"]},
        ),
        migrations.CreateModel(
            name="Destination",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=100)),
                ("sealed_address", models.TextField(blank=True, help_text="Empty: the mail address of its user.")),
                ("topics", models.JSONField(default=list)),
                (
                    "due_at",
                    models.DateTimeField(default=django.utils.timezone.now, help_text="Nothing is sent before this."),
                ),
                (
                    "pause",
                    models.PositiveIntegerField(default=0, help_text="The seconds of silence after the last message."),
                ),
                ("sent_at", models.DateTimeField(null=True, verbose_name="last sent")),
                ("failures", models.PositiveIntegerField(default=0, help_text="In a row.")),
                ("error", models.CharField(blank=True, max_length=300)),
                (
                    "expired",
                    models.PositiveIntegerField(default=0, help_text="Notices given up since the last message."),
                ),
                (
                    "user",
                    models.ForeignKey(
                        help_text="Empty: for ops.",
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="destinations",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "verbose_name": "ops destination",
                "ordering": ["id"],
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("sealed_address", "")), fields=("user",), name="one_mailbox_each"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Identity",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("issuer", models.CharField(max_length=255)),
                ("subject", models.CharField(max_length=255)),
                (
                    "user",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="identity",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("issuer", "subject"), name="one_user_per_identity")]
            },
        ),
        migrations.CreateModel(
            name="Membership",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "role",
                    models.CharField(
                        choices=[("manager", "Manager"), ("member", "Member"), ("viewer", "Viewer")],
                        default="member",
                        max_length=16,
                    ),
                ),
                (
                    "budget",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="memberships", to="budgets.budget"
                    ),
                ),
                (
                    "user",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="memberships",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("budget", "user"), name="one_role_per_budget"),
                    models.CheckConstraint(
                        condition=models.Q(("role__in", ["manager", "member", "viewer"])),
                        name="membership_role_is_known",
                    ),
                ]
            },
        ),
        migrations.CreateModel(
            name="Notice",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "topic",
                    models.CharField(
                        choices=[
                            ("start", "A job starts"),
                            ("finish", "A job finishes"),
                            ("failure", "A job fails or is held"),
                            ("preemption", "A job is preempted"),
                            ("warning", "A job needs attention"),
                            ("budget", "Budget requests and reviews"),
                            ("maintenance", "Planned maintenance"),
                            ("ops", "A node needs a person"),
                        ],
                        max_length=16,
                    ),
                ),
                ("subject", models.TextField()),
                ("body", models.TextField(blank=True)),
                ("link", models.CharField(blank=True, help_text="A path in the portal.", max_length=200)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("routed", models.BooleanField(default=False, help_text="It has its deliveries.")),
                (
                    "user",
                    models.ForeignKey(
                        help_text="Empty: for ops.",
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="notices",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "indexes": [models.Index(condition=models.Q(("routed", False)), fields=["id"], name="notices_to_route")]
            },
        ),
        migrations.CreateModel(
            name="Delivery",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "destination",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="deliveries", to="budgets.destination"
                    ),
                ),
                (
                    "notice",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="deliveries", to="budgets.notice"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Posting",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "month",
                    models.DateField(help_text="That of `day`, or the first open one if that was already closed."),
                ),
                ("day", models.DateField()),
                ("ancestry", models.TextField()),
                ("gpu_model", models.CharField(blank=True, max_length=200)),
                (
                    "item",
                    models.CharField(
                        choices=[
                            ("budgeted", "Budgeted time"),
                            ("unbudgeted", "Unbudgeted time"),
                            ("refund", "Time lost to node faults"),
                            ("imported", "Imported history"),
                            ("credit", "Credit"),
                        ],
                        max_length=16,
                    ),
                ),
                ("gpu_seconds", models.BigIntegerField()),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        fields=("month", "day", "ancestry", "gpu_model", "item"), name="one_posting_a_day"
                    )
                ]
            },
        ),
        migrations.CreateModel(
            name="Rate",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "gpu_model",
                    models.CharField(
                        blank=True, help_text="Empty: every other model.", max_length=200, verbose_name="GPU model"
                    ),
                ),
                ("first_day", models.DateField()),
                (
                    "price",
                    models.DecimalField(
                        decimal_places=4, max_digits=12, validators=[django.core.validators.MinValueValidator(0)]
                    ),
                ),
                (
                    "unbudgeted_price",
                    models.DecimalField(
                        decimal_places=4, max_digits=12, validators=[django.core.validators.MinValueValidator(0)]
                    ),
                ),
            ],
            options={
                "ordering": ["gpu_model", "-first_day"],
                "constraints": [models.UniqueConstraint(fields=("gpu_model", "first_day"), name="one_rate_per_day")],
            },
        ),
        migrations.CreateModel(
            name="Review",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("first_day", models.DateField()),
                ("last_day", models.DateField()),
                (
                    "effective_on",
                    models.DateField(help_text="The new shares start at 00:00 UTC, or on approval if that is later."),
                ),
                ("note", models.TextField(blank=True, max_length=4000)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("draft", "Draft"),
                            ("submitted", "Submitted"),
                            ("approved", "Approved"),
                            ("applied", "Applied"),
                            ("discarded", "Discarded"),
                        ],
                        default="draft",
                        max_length=16,
                    ),
                ),
                ("version", models.PositiveIntegerField(default=1, help_text="Rises with every change.")),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "allocation",
                    models.OneToOneField(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="review",
                        to="budgets.allocation",
                    ),
                ),
                (
                    "approved_by",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "cluster",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="reviews", to="budgets.cluster"
                    ),
                ),
                (
                    "opened_by",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "parent",
                    models.ForeignKey(
                        blank=True,
                        help_text="Leave empty to review the top budgets.",
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="reviews",
                        to="budgets.budget",
                    ),
                ),
                (
                    "submitted_by",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "ordering": ["-id"],
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(("state__in", ["draft", "submitted", "approved", "applied", "discarded"])),
                        name="review_state_is_known",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="ReviewLine",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "evidence",
                    models.JSONField(default=dict, help_text="Its figures, as they stood when the review was opened."),
                ),
                (
                    "share",
                    models.DecimalField(decimal_places=4, help_text="What the decision would replace.", max_digits=7),
                ),
                ("proposed", models.DecimalField(decimal_places=4, max_digits=7)),
                ("why", models.TextField(blank=True)),
                ("decided", models.DecimalField(decimal_places=4, max_digits=7)),
                (
                    "budget",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to="budgets.budget"
                    ),
                ),
                (
                    "review",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="lines", to="budgets.review"
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
                "constraints": [models.UniqueConstraint(fields=("review", "budget"), name="one_line_per_budget")],
            },
        ),
        migrations.CreateModel(
            name="ReviewSchedule",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "every",
                    models.CharField(
                        choices=[("week", "Every Monday"), ("month", "Every month"), ("quarter", "Every quarter")],
                        default="month",
                        max_length=16,
                    ),
                ),
                ("next_on", models.DateField(editable=False)),
                (
                    "cluster",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="review_schedules",
                        to="budgets.cluster",
                    ),
                ),
                (
                    "parent",
                    models.ForeignKey(
                        blank=True,
                        help_text="Leave empty to review the top budgets.",
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="review_schedules",
                        to="budgets.budget",
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(("every__in", ["week", "month", "quarter"])),
                        name="reviewschedule_every_is_known",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Share",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("percent", models.DecimalField(decimal_places=4, max_digits=7)),
                (
                    "allocation",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="shares", to="budgets.allocation"
                    ),
                ),
                (
                    "budget",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="shares", to="budgets.budget"
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("allocation", "budget"), name="one_share_per_allocation"),
                    models.CheckConstraint(
                        condition=models.Q(("percent__range", (0, 100))), name="share_is_a_percentage"
                    ),
                ]
            },
        ),
        migrations.CreateModel(
            name="ShareRequest",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "points",
                    models.DecimalField(
                        decimal_places=4, help_text="Percent of the parent, to be added.", max_digits=7
                    ),
                ),
                ("justification", models.TextField()),
                (
                    "starts_at",
                    models.DateTimeField(blank=True, help_text="Empty: as soon as it is approved.", null=True),
                ),
                ("ends_at", models.DateTimeField(blank=True, help_text="Empty: for good.", null=True)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("submitted", "Submitted"),
                            ("approved", "Approved"),
                            ("declined", "Declined"),
                            ("withdrawn", "Withdrawn"),
                        ],
                        default="submitted",
                        max_length=16,
                    ),
                ),
                ("decided_at", models.DateTimeField(blank=True, null=True)),
                ("granted_points", models.DecimalField(blank=True, decimal_places=4, max_digits=7, null=True)),
                ("granted_from", models.DateTimeField(blank=True, null=True)),
                ("granted_until", models.DateTimeField(blank=True, null=True)),
                (
                    "givers",
                    models.JSONField(
                        blank=True, default=dict, help_text="Points given up, by each sibling's name then."
                    ),
                ),
                (
                    "author",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to=settings.AUTH_USER_MODEL
                    ),
                ),
                (
                    "budget",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="share_requests", to="budgets.budget"
                    ),
                ),
                (
                    "cluster",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="share_requests", to="budgets.cluster"
                    ),
                ),
                (
                    "decided_by",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "ordering": ["-id"],
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(("state__in", ["submitted", "approved", "declined", "withdrawn"])),
                        name="sharerequest_state_is_known",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Comment",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("text", models.TextField()),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "author",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to=settings.AUTH_USER_MODEL
                    ),
                ),
                (
                    "request",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="comments", to="budgets.sharerequest"
                    ),
                ),
            ],
            options={"ordering": ["id"]},
        ),
        migrations.CreateModel(
            name="StatementLine",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("month", models.DateField(db_index=True)),
                ("ancestry", models.TextField()),
                ("department", models.TextField()),
                ("project", models.TextField()),
                ("cost_code", models.CharField(blank=True, max_length=64)),
                (
                    "item",
                    models.CharField(
                        choices=[
                            ("budgeted", "Budgeted time"),
                            ("unbudgeted", "Unbudgeted time"),
                            ("refund", "Time lost to node faults"),
                            ("imported", "Imported history"),
                            ("credit", "Credit"),
                        ],
                        max_length=16,
                    ),
                ),
                ("gpu_model", models.CharField(blank=True, max_length=200, verbose_name="GPU model")),
                (
                    "used_in",
                    models.DateField(
                        help_text="An earlier month marks use that reached the ledger after that one closed."
                    ),
                ),
                ("gpu_seconds", models.BigIntegerField(default=0, verbose_name="GPU-seconds")),
                (
                    "price",
                    models.DecimalField(
                        decimal_places=4, help_text="Empty: a credit, or no rate.", max_digits=12, null=True
                    ),
                ),
                ("amount", models.DecimalField(decimal_places=2, max_digits=20)),
                ("note", models.CharField(blank=True, max_length=500)),
            ],
            options={
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(("item__in", ["budgeted", "unbudgeted", "refund", "imported", "credit"])),
                        name="statementline_item_is_known",
                    )
                ]
            },
        ),
        migrations.CreateModel(
            name="Token",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(blank=True, max_length=100)),
                ("digest", models.CharField(editable=False, max_length=64, unique=True)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now, editable=False)),
                ("expires_at", models.DateTimeField()),
                ("last_used_at", models.DateTimeField(editable=False, null=True)),
                (
                    "user",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="tokens", to=settings.AUTH_USER_MODEL
                    ),
                ),
            ],
            options={"ordering": ["-id"]},
        ),
        migrations.CreateModel(
            name="Transfer",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("reason", models.CharField(max_length=500)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("starts_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("ends_at", models.DateTimeField(db_index=True)),
                (
                    "cancelled",
                    models.BooleanField(default=False, help_text="Ended early, or called off before it started."),
                ),
                (
                    "author",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to=settings.AUTH_USER_MODEL
                    ),
                ),
                (
                    "cluster",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="transfers", to="budgets.cluster"
                    ),
                ),
                (
                    "parent",
                    models.ForeignKey(
                        blank=True,
                        help_text="Leave empty for the top budgets.",
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="transfers",
                        to="budgets.budget",
                    ),
                ),
            ],
            options={
                "ordering": ["-starts_at", "-id"],
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(("ends_at__gte", models.F("starts_at"))), name="transfer_is_forward"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Shift",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("points", models.DecimalField(decimal_places=4, max_digits=7)),
                (
                    "budget",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="shifts", to="budgets.budget"
                    ),
                ),
                (
                    "transfer",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="shifts", to="budgets.transfer"
                    ),
                ),
            ],
            options={
                "ordering": ["-points", "id"],
                "constraints": [models.UniqueConstraint(fields=("transfer", "budget"), name="one_shift_per_transfer")],
            },
        ),
        migrations.CreateModel(
            name="Charge",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "ancestry",
                    models.TextField(help_text='Budget ids from the root down, as they stood then: "/1/4/9/".'),
                ),
                (
                    "attempt_id",
                    models.BigIntegerField(db_index=True, help_text="Empty for imported history.", null=True),
                ),
                (
                    "kind",
                    models.CharField(
                        choices=[("protected", "Protected"), ("ripe", "Ripe"), ("unbudgeted", "Unbudgeted")],
                        max_length=16,
                    ),
                ),
                ("queue", models.CharField(default="batch", max_length=16)),
                ("gpu_model", models.CharField(blank=True, max_length=200)),
                ("started_at", models.DateTimeField()),
                ("ended_at", models.DateTimeField()),
                ("rate", models.FloatField(help_text="GPUs charged for: those held, weighted, and those stranded.")),
                ("gpu_seconds", models.BigIntegerField()),
                ("note", models.CharField(blank=True, max_length=500)),
                (
                    "budget",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="charges", to="budgets.budget"
                    ),
                ),
                (
                    "user",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="charges",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "cluster",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="charges",
                        to="budgets.cluster",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(fields=["cluster", "ended_at"], name="budgets_cha_cluster_b53b23_idx"),
                    models.Index(fields=["cluster", "id"], name="budgets_cha_cluster_ae7484_idx"),
                ],
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(("kind__in", ["protected", "ripe", "unbudgeted"])),
                        name="charge_kind_is_known",
                    ),
                    models.CheckConstraint(
                        condition=models.Q(("ended_at__gt", models.F("started_at"))), name="charge_has_a_length"
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Cap",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("gpus", models.PositiveIntegerField(verbose_name="GPUs")),
                (
                    "budget",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="caps",
                        to="budgets.budget",
                    ),
                ),
                (
                    "user",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="caps",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "cluster",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="caps", to="budgets.cluster"
                    ),
                ),
            ],
            options={
                "verbose_name": "GPU cap",
                "constraints": [
                    models.UniqueConstraint(fields=("cluster", "budget"), name="one_cap_per_budget"),
                    models.UniqueConstraint(fields=("cluster", "user"), name="one_cap_per_user"),
                    models.CheckConstraint(
                        condition=models.Q(("budget", None), ("user", None), _connector="XOR"),
                        name="cap_has_one_holder",
                        violation_error_message="A cap is for a budget or for a user.",
                    ),
                ],
            },
        ),
    ]
