import uuid

import django.core.validators
import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models

import budgets.models.fields
import scheduler.models.health


class Migration(migrations.Migration):
    initial = True
    dependencies = [("budgets", "0001_initial"), migrations.swappable_dependency(settings.AUTH_USER_MODEL)]
    operations = [
        migrations.CreateModel(
            name="Attempt",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("number", models.PositiveIntegerField()),
                ("rate", models.FloatField(help_text="GPUs charged for.")),
                ("gpu_model", models.CharField(blank=True, max_length=200, verbose_name="GPU model")),
                ("protection", models.PositiveIntegerField(help_text="Seconds from its start.")),
                ("queued_at", models.DateTimeField(help_text="When the wait for this attempt began.")),
                ("placed_at", models.DateTimeField()),
                ("started_at", models.DateTimeField(help_text="When every rank was running.", null=True)),
                ("protected_until", models.DateTimeField(null=True)),
                ("expires_at", models.DateTimeField(help_text="When the job's time limit runs out.", null=True)),
                ("stop_ordered_at", models.DateTimeField(null=True)),
                ("stop_grace", models.PositiveIntegerField(null=True)),
                ("ended_at", models.DateTimeField(null=True)),
                (
                    "ending",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("finished", "Finished"),
                            ("error", "Error"),
                            ("out_of_memory", "Out of memory"),
                            ("bad_job", "Could not start"),
                            ("launch_failed", "Launch failed"),
                            ("node_fault", "Node fault"),
                            ("preempted", "Preempted"),
                            ("drained", "Drained"),
                            ("requeued", "Requeued itself"),
                            ("cancelled", "Cancelled"),
                            ("idle", "Idle"),
                            ("timed_out", "Timed out"),
                        ],
                        max_length=16,
                    ),
                ),
                ("detail", models.TextField(blank=True)),
                ("exit_code", models.IntegerField(null=True)),
                (
                    "warning",
                    models.TextField(blank=True, help_text="The last that the owner of an interactive job was given."),
                ),
                (
                    "cluster",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="attempts",
                        to="budgets.cluster",
                    ),
                ),
            ],
            options={
                "ordering": ["job_id", "number"],
                "indexes": [models.Index(fields=["cluster", "ended_at"], name="scheduler_a_cluster_7819e3_idx")],
            },
        ),
        migrations.CreateModel(
            name="ClusterSettings",
            fields=[
                (
                    "cluster",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="settings",
                        serialize=False,
                        to="budgets.cluster",
                    ),
                ),
                (
                    "overrides",
                    models.JSONField(blank=True, default=dict, help_text="Where the policy differs from its defaults."),
                ),
                (
                    "node_down_after",
                    budgets.models.fields.SecondsField(
                        default=300,
                        help_text="A node silent for this long is down.",
                        validators=[django.core.validators.MinValueValidator(5)],
                    ),
                ),
                (
                    "mass_silence_wait",
                    budgets.models.fields.SecondsField(
                        default=3600,
                        help_text="When most nodes fall silent together, their jobs are requeued only after this long.",
                    ),
                ),
                (
                    "launch_deadline",
                    budgets.models.fields.SecondsField(
                        default=600,
                        help_text="A launch that takes longer has failed.",
                        validators=[django.core.validators.MinValueValidator(1)],
                    ),
                ),
                (
                    "launch_tries",
                    models.PositiveSmallIntegerField(
                        default=5,
                        help_text="A job is held after this many failed launches.",
                        validators=[django.core.validators.MinValueValidator(1)],
                    ),
                ),
                (
                    "back_off",
                    budgets.models.fields.SecondsField(
                        default=5,
                        help_text="The wait after a job's first failure. It doubles with each one, up to an hour.",
                    ),
                ),
                (
                    "fault_credit",
                    budgets.models.fields.SecondsField(
                        default=1800,
                        help_text="Work that a node fault is taken to cost a resumable job. Any other job is credited all its time.",
                    ),
                ),
                (
                    "log_limit_mb",
                    models.PositiveIntegerField(
                        default=16,
                        help_text="Kept of each rank's output.",
                        validators=[django.core.validators.MinValueValidator(1)],
                        verbose_name="log limit (MB)",
                    ),
                ),
                (
                    "keep_logs",
                    budgets.models.fields.SecondsField(
                        default=2592000, help_text="A job's output is deleted this long after the job ends."
                    ),
                ),
            ],
            options={"verbose_name_plural": "cluster settings"},
        ),
        migrations.CreateModel(
            name="CycleState",
            fields=[
                (
                    "cluster",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="cycle",
                        serialize=False,
                        to="budgets.cluster",
                    ),
                ),
                (
                    "identity",
                    models.UUIDField(
                        default=uuid.uuid4, help_text="Keys what a worker keeps in memory for this cluster."
                    ),
                ),
                ("lease", models.UUIDField(null=True)),
                ("leased_until", models.DateTimeField(null=True)),
                (
                    "wanted",
                    models.BooleanField(default=False, help_text="Something has changed since the last cycle began."),
                ),
                ("due_at", models.DateTimeField(null=True)),
                ("finished_at", models.DateTimeField(null=True)),
                ("seconds_taken", models.FloatField(null=True)),
                (
                    "awake_since",
                    models.DateTimeField(help_text="Since when cycles have run without a long gap.", null=True),
                ),
                (
                    "mass_silence_at",
                    models.DateTimeField(help_text="When most nodes were last found silent together.", null=True),
                ),
                ("remembered", models.JSONField(default=dict)),
            ],
        ),
        migrations.CreateModel(
            name="Job",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(blank=True, max_length=200)),
                ("submitted_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("idempotency_key", models.CharField(max_length=200, null=True)),
                ("request_digest", models.CharField(blank=True, max_length=64)),
                (
                    "clusters",
                    models.JSONField(
                        blank=True, help_text="The ids of those that would do, if several would.", null=True
                    ),
                ),
                ("index", models.PositiveIntegerField(blank=True, help_text="Within its group.", null=True)),
                ("command", models.JSONField(help_text="An argument vector, or a string for the shell.")),
                ("workdir", models.TextField(blank=True)),
                ("sealed_env", models.TextField(blank=True)),
                ("image", models.TextField(blank=True)),
                ("mounts", models.JSONField(blank=True, default=list)),
                ("secrets", models.JSONField(blank=True, default=list, help_text="Names of its owner's secrets.")),
                ("output", models.TextField(blank=True, help_text="The pattern of a file that also gets its output.")),
                ("slurm", models.BooleanField(default=False, help_text="It is a script for sbatch.")),
                ("nodes", models.PositiveIntegerField(default=1)),
                ("gpus", models.PositiveIntegerField(default=1, verbose_name="GPUs per node")),
                ("cpus", models.PositiveIntegerField(blank=True, null=True, verbose_name="CPUs per node")),
                ("memory_mb", models.PositiveIntegerField(blank=True, null=True, verbose_name="memory per node (MB)")),
                ("gpu_model", models.CharField(blank=True, max_length=200, verbose_name="GPU model")),
                ("labels", models.JSONField(blank=True, null=True)),
                (
                    "within",
                    models.CharField(
                        blank=True, help_text="A topology level that must hold all its nodes.", max_length=100
                    ),
                ),
                (
                    "queue",
                    models.CharField(
                        choices=[
                            ("batch", "Batch"),
                            ("debug", "Debug"),
                            ("interactive", "Interactive"),
                            ("service", "Service"),
                        ],
                        default="batch",
                        max_length=16,
                    ),
                ),
                (
                    "min_runtime",
                    models.PositiveIntegerField(help_text="0 is unbudgeted.", verbose_name="minimum runtime"),
                ),
                ("time_limit", models.PositiveIntegerField(blank=True, help_text="Over all its attempts.", null=True)),
                ("idle_limit", models.PositiveIntegerField(blank=True, null=True)),
                ("signal", models.CharField(default="TERM", max_length=16)),
                ("grace", models.PositiveIntegerField()),
                ("priority", models.IntegerField(default=0, help_text="Orders its owner's jobs, and no others.")),
                (
                    "ranked",
                    models.BooleanField(default=False, help_text="A manager put it above the project's other jobs."),
                ),
                ("resumable", models.BooleanField(default=True)),
                (
                    "may_overlap",
                    models.BooleanField(
                        default=True,
                        help_text="Requeue it when its node is cut off, although the old copy may still be running.",
                    ),
                ),
                ("retries", models.PositiveSmallIntegerField(default=0)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("queued", "Queued"),
                            ("held", "Held"),
                            ("starting", "Starting"),
                            ("running", "Running"),
                            ("stopping", "Stopping"),
                            ("succeeded", "Succeeded"),
                            ("failed", "Failed"),
                            ("cancelled", "Cancelled"),
                            ("timed_out", "Timed out"),
                            ("preempted", "Preempted"),
                        ],
                        default="queued",
                        max_length=16,
                    ),
                ),
                ("reason", models.TextField(blank=True, help_text="Why it waits, or why it ended, in plain words.")),
                (
                    "hold",
                    models.CharField(
                        blank=True,
                        choices=[("person", "Person"), ("failures", "Failures"), ("standing", "Standing")],
                        max_length=16,
                    ),
                ),
                (
                    "gate",
                    models.CharField(
                        blank=True, choices=[("dependency", "Dependency"), ("turn", "Turn")], max_length=16
                    ),
                ),
                ("queued_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("not_before", models.DateTimeField(blank=True, null=True)),
                ("ended_at", models.DateTimeField(blank=True, null=True)),
                ("exit_code", models.IntegerField(blank=True, null=True)),
                ("cancelled", models.BooleanField(default=False)),
                ("attempts_made", models.PositiveIntegerField(default=0)),
                ("seconds_run", models.PositiveIntegerField(default=0, help_text="By its ended attempts.")),
                ("failures", models.PositiveIntegerField(default=0)),
                ("launch_failures", models.PositiveIntegerField(default=0)),
                ("avoid", models.JSONField(blank=True, help_text="Nodes where its launch failed.", null=True)),
                (
                    "interrupted_on",
                    models.JSONField(blank=True, help_text="The nodes that a fault or drain took it from.", null=True),
                ),
                (
                    "cluster",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="jobs",
                        to="budgets.cluster",
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="jobs", to="budgets.budget"
                    ),
                ),
                (
                    "replaces",
                    models.ForeignKey(
                        blank=True,
                        db_index=False,
                        help_text="For a spare replica: the attempt, on a draining node, that it is to relieve.",
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="scheduler.attempt",
                    ),
                ),
                (
                    "user",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="jobs", to=settings.AUTH_USER_MODEL
                    ),
                ),
            ],
            options={
                "ordering": ["-id"],
                "indexes": [
                    models.Index(fields=["cluster", "state", "gate"], name="scheduler_j_cluster_93811e_idx"),
                    models.Index(
                        condition=models.Q(("replaces__isnull", False)), fields=["replaces"], name="spare_replicas"
                    ),
                    models.Index(
                        condition=models.Q(("clusters__isnull", False)), fields=["state"], name="movable_jobs"
                    ),
                ],
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("idempotency_key__isnull", False)),
                        fields=("user", "idempotency_key"),
                        name="one_job_per_idempotency_key",
                    ),
                    models.CheckConstraint(
                        condition=models.Q(
                            (
                                "state__in",
                                [
                                    "queued",
                                    "held",
                                    "starting",
                                    "running",
                                    "stopping",
                                    "succeeded",
                                    "failed",
                                    "cancelled",
                                    "timed_out",
                                    "preempted",
                                ],
                            )
                        ),
                        name="job_state_is_known",
                    ),
                    models.CheckConstraint(
                        condition=models.Q(("queue__in", ["batch", "debug", "interactive", "service"])),
                        name="job_queue_is_known",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Heartbeat",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("at", models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            name="Executor",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "name",
                    models.CharField(
                        max_length=100,
                        unique=True,
                        validators=[
                            django.core.validators.RegexValidator(
                                "\\A\\w[\\w.-]*\\Z",
                                "A name holds letters, digits, dots, dashes and underscores, and starts with a letter or digit.",
                            )
                        ],
                    ),
                ),
                (
                    "digest",
                    models.CharField(
                        editable=False, help_text="Empty once revoked.", max_length=64, null=True, unique=True
                    ),
                ),
                ("backend", models.CharField(blank=True, editable=False, max_length=100, verbose_name="back end")),
                ("abilities", models.JSONField(default=list, editable=False)),
                ("boot_id", models.CharField(blank=True, editable=False, max_length=100)),
                ("sequence", models.BigIntegerField(default=0, editable=False)),
                ("seen_at", models.DateTimeField(editable=False, null=True)),
                (
                    "clock_skew",
                    models.FloatField(editable=False, help_text="Seconds that its clock is ahead of ours.", null=True),
                ),
                (
                    "outage_at",
                    models.DateTimeField(
                        editable=False, help_text="When it last said that its back end is out.", null=True
                    ),
                ),
                (
                    "cluster",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="executors", to="budgets.cluster"
                    ),
                ),
            ],
            options={"ordering": ["name"]},
        ),
        migrations.CreateModel(
            name="Node",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=100, unique=True)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("ready", "Ready"),
                            ("draining", "Draining"),
                            ("drained", "Drained"),
                            ("repairing", "Repairing"),
                            ("quarantined", "Quarantined"),
                            ("down", "Down"),
                        ],
                        default="ready",
                        max_length=16,
                    ),
                ),
                (
                    "devices",
                    models.JSONField(default=list, help_text="Each GPU's index, uuid, model, memory_mb and foreign."),
                ),
                ("cpus", models.PositiveIntegerField(default=0, verbose_name="CPUs")),
                ("memory_mb", models.PositiveIntegerField(default=0, verbose_name="memory (MB)")),
                ("address", models.TextField(blank=True)),
                ("reported_labels", models.JSONField(blank=True, default=dict)),
                (
                    "assigned_labels",
                    models.JSONField(blank=True, default=dict, help_text="These win over the reported ones."),
                ),
                ("unenforced", models.JSONField(blank=True, default=list)),
                ("repair_steps", models.JSONField(blank=True, default=list, help_text="Names, mildest first.")),
                (
                    "health_digest",
                    models.CharField(blank=True, help_text="Of the findings and repair last reported.", max_length=64),
                ),
                ("emulated", models.BooleanField(default=False, help_text="Its GPUs are pretend.")),
                ("set_aside", models.BooleanField(default=False, help_text="Kept for debug jobs and short work.")),
                (
                    "retired",
                    models.BooleanField(
                        default=False, help_text="Gone for good, unless its executor reports it again."
                    ),
                ),
                ("seen_at", models.DateTimeField(blank=True, null=True)),
                ("down", models.BooleanField(default=False)),
                (
                    "cluster",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="nodes", to="budgets.cluster"
                    ),
                ),
                (
                    "executor",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="nodes",
                        to="scheduler.executor",
                    ),
                ),
            ],
            options={
                "ordering": ["name"],
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(
                            ("state__in", ["ready", "draining", "drained", "repairing", "quarantined", "down"])
                        ),
                        name="node_state_is_known",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="OpsSettings",
            fields=[
                (
                    "cluster",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="ops",
                        serialize=False,
                        to="budgets.cluster",
                    ),
                ),
                (
                    "responses",
                    models.JSONField(
                        blank=True,
                        default=dict,
                        help_text="Finding codes whose response is not the default: note, drain or stop.",
                    ),
                ),
                (
                    "drain_cap_percent",
                    models.PositiveSmallIntegerField(
                        default=10,
                        help_text="The part of the nodes that findings may have out of service at once, rounded up. 0: none.",
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(100),
                        ],
                    ),
                ),
                (
                    "repairs_paused",
                    models.BooleanField(default=False, help_text="Start no repair step. Sick nodes still drain."),
                ),
                (
                    "repair_deadline",
                    budgets.models.fields.SecondsField(
                        default=1800,
                        help_text="A node that has not reported the result of a repair step by then is quarantined.",
                        validators=[django.core.validators.MinValueValidator(1)],
                    ),
                ),
                (
                    "relapse_limit",
                    models.PositiveSmallIntegerField(
                        default=2,
                        help_text="A node that falls sick again more often than this in the window is quarantined.",
                        validators=[django.core.validators.MaxValueValidator(1000)],
                    ),
                ),
                (
                    "relapse_window",
                    budgets.models.fields.SecondsField(
                        default=86400, help_text="For how long a return to service counts towards relapses."
                    ),
                ),
                (
                    "call_interval",
                    budgets.models.fields.SecondsField(
                        default=600,
                        help_text="After a call to ops, further ones are gathered for this long and sent as one.",
                    ),
                ),
                (
                    "failing_jobs",
                    models.PositiveSmallIntegerField(
                        default=10,
                        help_text="This many jobs in a row that fail at once on a node are a finding. 0: never.",
                        validators=[django.core.validators.MaxValueValidator(1000)],
                    ),
                ),
                (
                    "failing_within",
                    budgets.models.fields.SecondsField(
                        default=30, help_text="A job that fails this soon after its start failed at once."
                    ),
                ),
                (
                    "idle_limit",
                    budgets.models.fields.SecondsField(
                        blank=True,
                        help_text="A job whose GPUs are idle for this long is stopped. Empty: only by a limit of its own.",
                        null=True,
                        validators=[django.core.validators.MinValueValidator(1)],
                    ),
                ),
                (
                    "idle_percent",
                    models.PositiveSmallIntegerField(
                        default=1,
                        help_text="GPU activity of at most this many percent is idle.",
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(100),
                        ],
                    ),
                ),
            ],
            options={"verbose_name": "health settings", "verbose_name_plural": "health settings"},
        ),
        migrations.CreateModel(
            name="QueueForecast",
            fields=[
                (
                    "cluster",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="forecast",
                        serialize=False,
                        to="budgets.cluster",
                    ),
                ),
                ("made_at", models.DateTimeField()),
                ("seconds_taken", models.FloatField()),
                ("reach", models.PositiveIntegerField(help_text="How many seconds ahead it looked.")),
                (
                    "starts",
                    models.JSONField(
                        help_text="By job id: its earliest, expected and latest start in Unix time, or null."
                    ),
                ),
                (
                    "left_out",
                    models.PositiveIntegerField(default=0, help_text="Waiting jobs too far back to be followed."),
                ),
            ],
        ),
        migrations.CreateModel(
            name="QueueOrder",
            fields=[
                (
                    "cluster",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="queue_order",
                        serialize=False,
                        to="budgets.cluster",
                    ),
                ),
                ("job_ids", models.JSONField(default=list)),
            ],
        ),
        migrations.CreateModel(
            name="TallyState",
            fields=[
                (
                    "cluster",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="budgets.cluster",
                    ),
                ),
                ("until", models.BigIntegerField(help_text="Later figures are worked out on demand.")),
                (
                    "stale_from",
                    models.BigIntegerField(help_text="The days from this one on are to be added up again.", null=True),
                ),
                ("last_charge", models.BigIntegerField(default=0)),
                ("parents", models.JSONField(default=dict, help_text="The tree that the tallies follow.")),
            ],
        ),
        migrations.CreateModel(
            name="Rank",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("index", models.PositiveIntegerField()),
                ("gpus", models.JSONField()),
                ("cpus", models.PositiveIntegerField()),
                ("memory_mb", models.PositiveIntegerField()),
                (
                    "phase",
                    models.CharField(
                        choices=[
                            ("waiting", "Waiting"),
                            ("sent", "Sent"),
                            ("starting", "Starting"),
                            ("running", "Running"),
                            ("exited", "Exited"),
                        ],
                        default="waiting",
                        max_length=16,
                    ),
                ),
                ("address", models.TextField(blank=True)),
                ("port", models.PositiveIntegerField(null=True)),
                ("started_at", models.DateTimeField(null=True)),
                ("ended_at", models.DateTimeField(null=True)),
                (
                    "ending",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("finished", "Finished"),
                            ("error", "Error"),
                            ("out_of_memory", "Out of memory"),
                            ("bad_job", "Could not start"),
                            ("launch_failed", "Launch failed"),
                            ("node_fault", "Node fault"),
                            ("preempted", "Preempted"),
                            ("drained", "Drained"),
                            ("requeued", "Requeued itself"),
                            ("cancelled", "Cancelled"),
                            ("idle", "Idle"),
                            ("timed_out", "Timed out"),
                        ],
                        help_text="Empty if we stopped it.",
                        max_length=16,
                    ),
                ),
                ("detail", models.TextField(blank=True)),
                ("exit_code", models.IntegerField(null=True)),
                (
                    "log_size",
                    models.BigIntegerField(default=0, help_text="Bytes written, whether or not they were kept."),
                ),
                (
                    "attempt",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="ranks",
                        to="scheduler.attempt",
                    ),
                ),
                (
                    "node",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="ranks", to="scheduler.node"
                    ),
                ),
            ],
            options={
                "ordering": ["attempt_id", "index"],
                "indexes": [
                    models.Index(
                        condition=models.Q(("phase", "exited"), _negated=True), fields=["node"], name="ranks_alive"
                    )
                ],
                "constraints": [
                    models.UniqueConstraint(fields=("attempt", "index"), name="ranks_are_numbered_once"),
                    models.CheckConstraint(
                        condition=models.Q(("phase__in", ["waiting", "sent", "starting", "running", "exited"])),
                        name="rank_phase_is_known",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="EnrolmentToken",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "name",
                    models.CharField(
                        blank=True,
                        help_text="The executor that may use it. Empty: any that has no working token.",
                        max_length=100,
                    ),
                ),
                ("digest", models.CharField(editable=False, max_length=64, unique=True)),
                ("expires_at", models.DateTimeField()),
                (
                    "author",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to=settings.AUTH_USER_MODEL
                    ),
                ),
                (
                    "cluster",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="budgets.cluster"
                    ),
                ),
            ],
            options={"ordering": ["-id"]},
        ),
        migrations.CreateModel(
            name="Group",
            fields=[
                (
                    "first",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.PROTECT,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="scheduler.job",
                    ),
                ),
                ("kind", models.CharField(choices=[("sweep", "Sweep"), ("service", "Service")], max_length=16)),
                ("size", models.PositiveIntegerField()),
                ("last_index", models.PositiveIntegerField()),
                (
                    "limit",
                    models.PositiveIntegerField(
                        help_text="How many of its jobs may be in the queue or running.", null=True
                    ),
                ),
                ("due", models.BooleanField(default=False, help_text="The next cycle must look at it.")),
                ("ended_at", models.DateTimeField(null=True)),
            ],
            options={
                "ordering": ["-first_id"],
                "indexes": [models.Index(condition=models.Q(("due", True)), fields=["due"], name="groups_due")],
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(("kind__in", ["sweep", "service"])), name="group_kind_is_known"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Dependency",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "on_group",
                    models.BooleanField(
                        default=False, help_text="It waits for the whole group that `on` is the first of."
                    ),
                ),
                (
                    "condition",
                    models.CharField(
                        choices=[("success", "succeed"), ("failure", "fail"), ("any", "end")], max_length=16
                    ),
                ),
                (
                    "due",
                    models.BooleanField(
                        default=False, help_text="What it waits for has ended, and no cycle has seen that yet."
                    ),
                ),
                ("met", models.BooleanField(help_text="Empty while it waits.", null=True)),
                (
                    "job",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="dependencies", to="scheduler.job"
                    ),
                ),
                (
                    "on",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="dependents", to="scheduler.job"
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
                "indexes": [models.Index(condition=models.Q(("due", True)), fields=["due"], name="dependencies_due")],
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(("condition__in", ["success", "failure", "any"])),
                        name="dependency_condition_is_known",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="LogChunk",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("start", models.BigIntegerField()),
                ("end", models.BigIntegerField()),
                ("data", models.BinaryField()),
                (
                    "rank",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="log",
                        to="scheduler.rank",
                    ),
                ),
            ],
            options={"constraints": [models.UniqueConstraint(fields=("rank", "start"), name="log_chunks_start_once")]},
        ),
        migrations.CreateModel(
            name="Maintenance",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("hosts", models.TextField(help_text="Its nodes as a host list.")),
                ("reason", models.TextField()),
                ("starts_at", models.DateTimeField()),
                (
                    "ends_at",
                    models.DateTimeField(help_text="Empty for a roll, which ends with its last node.", null=True),
                ),
                ("at_once", models.PositiveIntegerField(help_text="Empty for a window.", null=True)),
                (
                    "step",
                    models.CharField(
                        blank=True, help_text="The repair step that a roll runs on each node.", max_length=100
                    ),
                ),
                ("reminded", models.BooleanField(default=False)),
                ("began_at", models.DateTimeField(null=True)),
                ("ended_at", models.DateTimeField(null=True)),
                (
                    "author",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to=settings.AUTH_USER_MODEL
                    ),
                ),
                (
                    "cluster",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="maintenance", to="budgets.cluster"
                    ),
                ),
                ("nodes", models.ManyToManyField(related_name="maintenance", to="scheduler.node")),
            ],
            options={
                "ordering": ["starts_at", "id"],
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(("ends_at", None), ("at_once", None), _connector="XOR"),
                        name="maintenance_is_a_window_or_a_roll",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Drain",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("manual", "Manual"),
                            ("cordon", "Cordon"),
                            ("quarantine", "Quarantine"),
                            ("health", "Health"),
                            ("maintenance", "Maintenance"),
                        ],
                        max_length=16,
                    ),
                ),
                ("reason", models.TextField()),
                (
                    "cause",
                    models.CharField(blank=True, help_text="The code of the finding that opened it.", max_length=200),
                ),
                (
                    "gpus",
                    models.PositiveIntegerField(
                        default=0, help_text="That the node had when it began.", verbose_name="GPUs"
                    ),
                ),
                ("started_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("emptied_at", models.DateTimeField(null=True)),
                (
                    "called",
                    models.BooleanField(
                        default=False, help_text="Ops have been told that the node is theirs to work on."
                    ),
                ),
                ("ended_at", models.DateTimeField(null=True)),
                (
                    "author",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "ended_by",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "maintenance",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="drains",
                        to="scheduler.maintenance",
                    ),
                ),
                (
                    "node",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="drains", to="scheduler.node"
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
                "indexes": [models.Index(condition=models.Q(("ended_at", None)), fields=["kind"], name="drains_open")],
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("ended_at", None), ("maintenance", None)),
                        fields=("node", "kind"),
                        name="one_open_drain",
                    ),
                    models.UniqueConstraint(fields=("node", "maintenance"), name="one_turn_in_a_maintenance"),
                    models.CheckConstraint(
                        condition=models.Q(("kind__in", ["manual", "cordon", "quarantine", "health", "maintenance"])),
                        name="drain_kind_is_known",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="GpuHold",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("gpu", models.PositiveIntegerField()),
                (
                    "attempt",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="holds", to="scheduler.attempt"
                    ),
                ),
                (
                    "node",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="holds",
                        to="scheduler.node",
                    ),
                ),
            ],
            options={"constraints": [models.UniqueConstraint(fields=("node", "gpu"), name="one_holder_per_gpu")]},
        ),
        migrations.CreateModel(
            name="Finding",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("key", models.CharField(help_text="The executor's id for it.", max_length=200)),
                ("code", models.CharField(max_length=200)),
                ("detail", models.TextField(blank=True)),
                (
                    "response",
                    models.CharField(choices=[("note", "Note"), ("drain", "Drain"), ("stop", "Stop")], max_length=16),
                ),
                (
                    "event",
                    models.BooleanField(
                        help_text="It happened once, like an Xid. Otherwise it holds until it is cleared."
                    ),
                ),
                ("found_at", models.DateTimeField()),
                ("cleared_at", models.DateTimeField(null=True)),
                (
                    "waiting",
                    models.BooleanField(
                        default=False, help_text="It calls for a drain, for which the cap leaves no room."
                    ),
                ),
                (
                    "drain",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="findings",
                        to="scheduler.drain",
                    ),
                ),
                (
                    "node",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="findings",
                        to="scheduler.node",
                    ),
                ),
            ],
            options={
                "ordering": ["-id"],
                "indexes": [
                    models.Index(condition=models.Q(("waiting", True)), fields=["node"], name="findings_waiting")
                ],
                "constraints": [
                    models.UniqueConstraint(fields=("node", "key"), name="findings_are_kept_once"),
                    models.CheckConstraint(
                        condition=models.Q(("response__in", ["note", "drain", "stop"])),
                        name="finding_response_is_known",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Call",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "headline",
                    models.CharField(help_text='What follows the name of the node: "is quarantined".', max_length=100),
                ),
                ("detail", models.TextField()),
                ("sent_at", models.DateTimeField(db_index=True, null=True)),
                (
                    "node",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="calls", to="scheduler.node"
                    ),
                ),
            ],
            options={"ordering": ["id"]},
        ),
        migrations.CreateModel(
            name="Pool",
            fields=[
                (
                    "cluster",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.PROTECT,
                        primary_key=True,
                        related_name="pool",
                        serialize=False,
                        to="budgets.cluster",
                    ),
                ),
                (
                    "node_limit",
                    models.PositiveIntegerField(
                        help_text="0 rents no more.", validators=[django.core.validators.MaxValueValidator(10000)]
                    ),
                ),
                (
                    "gpus",
                    models.PositiveIntegerField(
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(1000),
                        ],
                        verbose_name="GPUs per node",
                    ),
                ),
                (
                    "gpu_model",
                    models.CharField(
                        blank=True, help_text="As its nodes will report it.", max_length=200, verbose_name="GPU model"
                    ),
                ),
                (
                    "cpus",
                    models.PositiveIntegerField(
                        validators=[django.core.validators.MinValueValidator(1)], verbose_name="CPUs per node"
                    ),
                ),
                (
                    "memory_mb",
                    models.PositiveIntegerField(
                        validators=[django.core.validators.MinValueValidator(1)], verbose_name="memory per node (MB)"
                    ),
                ),
                (
                    "overflow_after",
                    budgets.models.fields.SecondsField(
                        default=1800, help_text="A job comes here once it has waited this long."
                    ),
                ),
                (
                    "idle_after",
                    budgets.models.fields.SecondsField(
                        default=600, help_text="A node is given back once it has been idle this long."
                    ),
                ),
                (
                    "boot_deadline",
                    budgets.models.fields.SecondsField(
                        default=900,
                        help_text="A node that has not joined by then is given back.",
                        validators=[
                            django.core.validators.MinValueValidator(5),
                            django.core.validators.MaxValueValidator(86400),
                        ],
                    ),
                ),
                (
                    "vanished_after",
                    budgets.models.fields.SecondsField(
                        default=120,
                        help_text="A node silent for this long has vanished.",
                        validators=[django.core.validators.MinValueValidator(5)],
                    ),
                ),
                (
                    "failed_at",
                    models.DateTimeField(
                        editable=False, help_text="Nothing is rented for a while after it.", null=True
                    ),
                ),
                (
                    "author",
                    models.ForeignKey(
                        help_text="Nodes join in this admin's name.",
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={"verbose_name": "elastic pool"},
        ),
        migrations.CreateModel(
            name="Allowance",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("gpu_hours", models.PositiveIntegerField(verbose_name="GPU-hours a month")),
                (
                    "budget",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="budgets.budget"
                    ),
                ),
                (
                    "pool",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="allowances", to="scheduler.pool"
                    ),
                ),
            ],
            options={
                "verbose_name": "elastic allowance",
                "ordering": ["pool_id", "budget__path"],
                "constraints": [models.UniqueConstraint(fields=("pool", "budget"), name="one_allowance_per_budget")],
            },
        ),
        migrations.CreateModel(
            name="Rental",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(help_text="Of its executor.", max_length=100)),
                ("requested_at", models.DateTimeField()),
                ("idle_since", models.DateTimeField(null=True)),
                (
                    "released",
                    models.TextField(blank=True, help_text="Why it is being given back. Empty while it is wanted."),
                ),
                ("tried_at", models.DateTimeField(help_text="When its scale-down command last began.", null=True)),
                ("returned_at", models.DateTimeField(null=True)),
                (
                    "pool",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="rentals", to="scheduler.pool"
                    ),
                ),
            ],
            options={
                "verbose_name": "rented node",
                "ordering": ["-id"],
                "indexes": [
                    models.Index(condition=models.Q(("returned_at", None)), fields=["pool"], name="open_rentals")
                ],
            },
        ),
        migrations.CreateModel(
            name="Repair",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("order", models.BigIntegerField(default=scheduler.models.health.new_order_id)),
                ("step", models.CharField(max_length=100)),
                ("started_at", models.DateTimeField()),
                ("ended_at", models.DateTimeField(null=True)),
                ("healthy", models.BooleanField(default=False)),
                ("detail", models.TextField(blank=True)),
                (
                    "drain",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="repairs", to="scheduler.drain"
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("ended_at", None)), fields=("drain",), name="one_running_repair"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Secret",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=100)),
                ("sealed_value", models.TextField()),
                ("set_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "user",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="secrets",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "ordering": ["name"],
                "constraints": [models.UniqueConstraint(fields=("user", "name"), name="secrets_are_named_once")],
            },
        ),
        migrations.CreateModel(
            name="Tally",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("step", models.PositiveIntegerField()),
                ("start", models.BigIntegerField(help_text="In epoch seconds.")),
                ("allotted", models.FloatField()),
                ("protected", models.FloatField()),
                ("ripe", models.FloatField()),
                ("unbudgeted", models.FloatField()),
                ("held", models.FloatField()),
                ("queued", models.FloatField()),
                ("unmet", models.FloatField()),
                ("owed", models.FloatField()),
                ("borrowed", models.FloatField()),
                ("watched", models.FloatField()),
                ("busy", models.FloatField()),
                ("lost", models.FloatField()),
                ("preempted", models.FloatField()),
                ("drained", models.FloatField()),
                ("faulted", models.FloatField()),
                ("finished", models.FloatField()),
                ("declared", models.FloatField()),
                ("ran", models.FloatField()),
                ("sampled", models.FloatField()),
                ("idle_whole", models.FloatField()),
                ("idle_scattered", models.FloatField()),
                ("users", models.JSONField()),
                ("waits", models.JSONField()),
                (
                    "budget",
                    models.ForeignKey(
                        db_index=False,
                        help_text="Empty: the whole cluster.",
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="budgets.budget",
                    ),
                ),
                (
                    "cluster",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="budgets.cluster",
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "tallies",
                "indexes": [
                    models.Index(fields=["cluster", "step", "budget", "start"], name="scheduler_t_cluster_3c2c40_idx"),
                    models.Index(fields=["step", "start"], name="scheduler_t_step_13b29f_idx"),
                ],
            },
        ),
        migrations.CreateModel(
            name="Tunnel",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("port", models.PositiveIntegerField(help_text="Empty for the terminal.", null=True)),
                ("created_at", models.DateTimeField()),
                (
                    "rank",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="tunnels", to="scheduler.rank"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="WhatIf",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("shares", models.JSONField(help_text="The proposed percent of each of the parent's children, by id.")),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("queued", "Queued"),
                            ("running", "Running"),
                            ("succeeded", "Succeeded"),
                            ("failed", "Failed"),
                        ],
                        default="queued",
                        max_length=16,
                    ),
                ),
                ("progress", models.PositiveSmallIntegerField(default=0, help_text="From 0 to 100.")),
                ("started_at", models.DateTimeField(null=True)),
                ("since", models.DateTimeField(help_text="The replay runs from here to `created_at`.", null=True)),
                ("jobs", models.PositiveIntegerField(help_text="How many were replayed.", null=True)),
                ("projects", models.JSONField(default=list)),
                ("error", models.TextField(blank=True)),
                (
                    "author",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to=settings.AUTH_USER_MODEL
                    ),
                ),
                (
                    "cluster",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="budgets.cluster"
                    ),
                ),
                (
                    "parent",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.CASCADE, related_name="+", to="budgets.budget"
                    ),
                ),
            ],
            options={
                "ordering": ["-id"],
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(("state__in", ["queued", "running", "succeeded", "failed"])),
                        name="whatif_state_is_known",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Activity",
            fields=[
                (
                    "rank",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="activity",
                        serialize=False,
                        to="scheduler.rank",
                    ),
                ),
                ("measured_gpu_seconds", models.FloatField(default=0, help_text="Time without a reading is left out.")),
                (
                    "busy_gpu_seconds",
                    models.FloatField(default=0, help_text="The measured time, weighted by the activity."),
                ),
                ("sampled_at", models.DateTimeField()),
                ("idle_since", models.DateTimeField(null=True)),
                ("warned_at", models.DateTimeField(null=True)),
                (
                    "curve",
                    models.BinaryField(
                        default=bytes, help_text="A byte a step from the rank's start: a percent, or 255."
                    ),
                ),
                (
                    "step",
                    models.PositiveIntegerField(
                        default=60, help_text="Seconds. It doubles whenever the curve is full."
                    ),
                ),
                ("step_sum", models.FloatField(default=0, help_text="Of the samples in the curve's last step.")),
                ("step_samples", models.PositiveIntegerField(default=0)),
                (
                    "attempt",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="activity", to="scheduler.attempt"
                    ),
                ),
            ],
            options={"verbose_name_plural": "activity"},
        ),
        migrations.CreateModel(
            name="ClusterSample",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("at", models.DateTimeField()),
                ("in_service", models.PositiveIntegerField()),
                ("idle_whole", models.PositiveIntegerField(help_text="Idle GPUs on nodes where none is held.")),
                ("idle_scattered", models.PositiveIntegerField(help_text="Idle GPUs on partly used nodes.")),
                (
                    "cluster",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="budgets.cluster",
                    ),
                ),
            ],
            options={"indexes": [models.Index(fields=["cluster", "at"], name="scheduler_c_cluster_70d54c_idx")]},
        ),
        migrations.AddField(
            model_name="attempt",
            name="job",
            field=models.ForeignKey(
                db_index=False, on_delete=django.db.models.deletion.PROTECT, related_name="attempts", to="scheduler.job"
            ),
        ),
        migrations.AddField(
            model_name="job",
            name="group",
            field=models.ForeignKey(
                blank=True,
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="jobs",
                to="scheduler.group",
            ),
        ),
        migrations.AddConstraint(
            model_name="attempt",
            constraint=models.UniqueConstraint(fields=("job", "number"), name="attempts_are_numbered_once"),
        ),
        migrations.AddConstraint(
            model_name="attempt",
            constraint=models.UniqueConstraint(
                condition=models.Q(("ended_at", None)), fields=("job",), name="one_live_attempt"
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(("group__isnull", False)), fields=["group", "state", "gate"], name="jobs_of_groups"
            ),
        ),
    ]
