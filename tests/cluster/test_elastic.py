"""Nodes on demand, from the `local` provider and from a site's own program."""

import json
import os
import signal
import sqlite3
import time
from contextlib import closing
from datetime import datetime, timezone

from frame import ROOT, Case, processes_with, until
from test_controller_commands import A, B, C, lead

RUN_ONCE = "--wrap 'srun sh -c \"echo \\$SLURM_JOB_ID \\$SLURMD_NODENAME >>ran\"'"


def group(name, provider="", size=4, more=""):
    provider = provider if "kind" in provider else ", ".join(filter(None, ['kind = "local"', provider]))
    return f'[groups.{name}]\nmax = {size}\ncpus = 1\nmemory = "1G"\nbackoff = "1s"\nprovider = {{ {provider} }}\n{more}\n'


def config(*groups, idle="1s"):
    names = [text[len("[groups."):text.index("]")] for text in groups]
    return f'idle_timeout = "{idle}"\n[jobs]\nkill_wait = "1s"\n{"".join(groups)}[partitions.p]\ngroups = {names}\ndefault = true\n'


def agents(cluster):
    """The launched agents that are really running, whatever the controller believes."""
    def is_agent(pid):
        try:
            with open(f"/proc/{pid}/comm") as name:
                return name.read() == "musterd\n"
        except OSError:
            return False

    return list(filter(is_agent, processes_with(cluster.env["MUSTER_SOCKET"].rsplit("/run/", 1)[0] + "/dir/spool/local-")))


def ran(cluster):
    return sorted(cluster.read("ran").splitlines())


def ledgers(cluster):
    with closing(sqlite3.connect(f"file:{cluster.dir}/state/muster.db?mode=ro", uri=True)) as store:
        return str(store.execute("SELECT body FROM records WHERE kind = 'ledger'").fetchall())


def moment(seconds):
    return datetime.fromtimestamp(int(seconds), timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


class Elastic(Case):
    def await_all_released(self, cluster):
        until(lambda: (set(cluster.node_states().values()), agents(cluster)), ({"idle~"}, []))

    def test_a_group_grows_from_zero_and_shrinks_back(self):
        cluster = self.up(config=config(group("a", 'boot_time = "2s"')))
        self.await_all_released(cluster)
        job = cluster.submit("-N3 --wrap 'until [ -e go ]; do sleep 0.1; done'")
        cluster.await_state(job, "CONFIGURING")
        cluster.await_state(job, "RUNNING")
        self.assertEqual((sorted(cluster.node_states().values()), len(agents(cluster))), (["alloc"] * 3 + ["idle~"], 3))
        cluster.write("go", "")
        cluster.await_state(job, "COMPLETED")
        self.await_all_released(cluster)

    def test_all_gives_everything_back_after_a_shortfall(self):
        # The set spans two groups, so that one part is really launched and must be undone.
        cluster = self.up(config=config(group("a", size=2), group("b", "capacity = 1", size=2), idle="1h"))
        job = cluster.submit(f"-N4 --acquire=all {RUN_ONCE}")
        until(lambda: "no capacity" in cluster.out(f"scontrol show job {job}"))
        until(lambda: (cluster.state(job), set(cluster.node_states().values()), agents(cluster)), ("PENDING", {"idle~"}, []))
        self.assertEqual(ran(cluster), [])

    def test_incremental_gathers_two_at_a_time_and_runs_once(self):
        cluster = self.up(config=config(group("a", "max_per_request = 2")))
        job = cluster.submit(f"-N4 --acquire=incremental {RUN_ONCE}")
        cluster.await_state(job, "COMPLETED")
        self.assertEqual(ran(cluster), [f"{job} a-{number}" for number in range(1, 5)])
        self.await_all_released(cluster)

    def test_two_gathering_jobs_both_finish_on_capacity_for_one(self):
        cluster = self.up(config=config(group("a", "capacity = 3, max_per_request = 1", size=6)))
        jobs = [cluster.submit(f"-N3 --acquire=incremental {RUN_ONCE}") for _ in range(2)]
        for job in jobs:
            cluster.await_state(job, "COMPLETED")
        self.assertEqual([line.split()[0] for line in ran(cluster)], [jobs[0]] * 3 + [jobs[1]] * 3)
        self.await_all_released(cluster)

    def test_a_short_group_falls_back_to_the_next(self):
        cluster = self.up(config=config(group("a", "capacity = 0"), group("b")))
        job = cluster.submit(f"-N2 {RUN_ONCE}")
        cluster.await_state(job, "COMPLETED")
        self.assertEqual(ran(cluster), [f"{job} b-1", f"{job} b-2"])
        self.assertIn("no capacity", cluster.out("muster groups"))

    def test_a_controller_killed_in_mid_launch_leaks_nothing(self):
        cluster = self.up(config=config(group("a", 'boot_time = "2s"')))
        job = cluster.submit(f"-N3 {RUN_ONCE}")
        cluster.kill_controller()
        until(lambda: "a-3" in ledgers(cluster))
        cluster.kill_controller()
        cluster.await_state(job, "COMPLETED")
        self.assertEqual(ran(cluster), [f"{job} a-{number}" for number in range(1, 4)])
        self.await_all_released(cluster)

    def test_the_next_leader_keeps_and_releases_local_nodes(self):
        cluster = self.up("--controllers 3", config=config(group("a")))
        lead(cluster, A)
        job = cluster.submit("-N2 --wrap 'echo once >>ran; until [ -e go ]; do sleep 0.1; done'")
        until(lambda: ran(cluster), ["once"])
        launched = sorted(agents(cluster))
        self.assertEqual(len(launched), 2)
        lead(cluster, B)
        # It needs a third node, which the new leader launches beside the two that it has been left.
        second = cluster.submit(RUN_ONCE)
        cluster.await_state(second, "COMPLETED")
        self.assertEqual(ran(cluster), [f"{second} a-3", "once"])
        self.assertLessEqual(set(launched), set(agents(cluster)))
        lead(cluster, C)
        cluster.write("go", "")
        cluster.await_state(job, "COMPLETED")
        self.await_all_released(cluster)

    def test_the_next_leader_suspends_what_the_last_resumed(self):
        cluster = self.up("--controllers 3", config=config(group("a")))
        lead(cluster, A)
        resume, suspend = (cluster.write(name, f'#!/bin/sh\necho {name} "$1" >>{cluster.folder}/calls\n', 0o755)
                           for name in ["resume", "suspend"])
        power = f'kind = "slurm-power", resume = "{resume}", suspend = "{suspend}"'
        cluster.reconfigure(lambda text: text.replace('kind = "local"', power))
        job = cluster.submit("--wrap true")
        until(lambda: cluster.read("calls"), "resume a-1\n")
        lead(cluster, B)
        cluster.out(f"scancel {job}")
        cluster.reconfigure(lambda text: text.replace('backoff = "1s"', 'backoff = "1s"\nboot_timeout = "1s"'))
        until(lambda: cluster.read("calls"), "resume a-1\nsuspend a-1\n")

    def test_a_leader_that_hands_over_kills_its_suspend_program(self):
        cluster = self.up("--controllers 3", config=config(group("a", more='boot_timeout = "1s"')))
        lead(cluster, A)
        suspend = cluster.write("suspend", f"#!/bin/sh\ncd {cluster.folder}; echo $$ >>pids; mkdir first && exec sleep 600; true\n", 0o755)
        cluster.reconfigure(lambda text: text.replace('kind = "local"', f'kind = "slurm-power", resume = "/bin/true", suspend = "{suspend}"'))
        cluster.submit("--wrap true")
        hung = until(lambda: cluster.read("pids").split())[0]
        lead(cluster, B)
        until(lambda: len(cluster.read("pids").split()) > 1)
        until(lambda: cluster.run(f"ps -o stat= -p {hung}").stdout.strip(), lambda state: state in ("", "Z", "Zs"))

    def test_a_restore_resumes_again_what_its_backup_has_as_on(self):
        cluster = self.up(config=config(group("a")))
        # An agent on trial ends with its parent.
        agent = f"MUSTER_CONF={cluster.conf} musterd --trial --name a-1 --spool-dir spool$$ --run-dir run$$"
        resume = cluster.write("resume", f"#!/bin/sh\ncd {cluster.folder}; echo resume >>calls; {agent} & echo $! >agent; wait\n", 0o755)
        suspend = cluster.write("suspend", f"#!/bin/sh\ncd {cluster.folder}; kill $(cat agent); echo suspend >>calls\n", 0o755)
        self.addCleanup(cluster.run, "kill $(cat agent)")
        cluster.reconfigure(lambda text: text.replace('kind = "local"', f'kind = "slurm-power", resume = "{resume}", suspend = "{suspend}"'))
        cluster.submit("--wrap 'touch began; until [ -e go ]; do sleep 0.1; done'")
        until((cluster.folder / "began").exists)
        cluster.out("muster backup saved; touch go")
        until(lambda: cluster.read("calls").split(), ["resume", "suspend"])

        cluster.process.send_signal(signal.SIGSTOP)
        os.kill(cluster.pid(), signal.SIGKILL)
        cluster.out("mv cluster/state lost; mkdir -m 700 cluster/state; cp saved cluster/state/muster.db")
        cluster.process.send_signal(signal.SIGCONT)
        until(lambda: cluster.read("calls").split()[:3], ["resume", "suspend", "resume"])
        until(lambda: cluster.out("squeue -h -o '%T %r'"), "PENDING HeldAfterRestore")

    def test_a_survivor_leaves_alone_a_node_that_is_on(self):
        cluster = self.up("--controllers 3", config=config(group("a", size=1, more='boot_timeout = "1h"')))
        lead(cluster, A)
        agent = f"MUSTER_CONF={cluster.conf} musterd --trial --name a-1 --spool-dir spool --run-dir run"
        resume = cluster.write("resume", f"#!/bin/sh\ncd {cluster.folder}; echo resume >>calls; {agent} & echo $! >agent; wait\n", 0o755)
        suspend = cluster.write("suspend", f"#!/bin/sh\ncd {cluster.folder}; kill $(cat agent); echo suspend >>calls\n", 0o755)
        self.addCleanup(cluster.run, "kill $(cat agent)")
        cluster.reconfigure(lambda text: text.replace('kind = "local"', f'kind = "slurm-power", resume = "{resume}", suspend = "{suspend}"'))
        job = cluster.submit("--wrap 'touch began; until [ -e go ]; do sleep 0.1; done'")
        until((cluster.folder / "began").exists)
        for daemon in ["musterctld-2", "musterctld-3"]:
            os.kill(cluster.pid(daemon), signal.SIGTERM)
        until(lambda: cluster.run("muster controllers --go-on-alone --yes").returncode, 0)
        until(lambda: cluster.out("sinfo -h -N -o %T"), lambda state: state in ("allocated", "mixed"))
        cluster.write("go", "")
        until(lambda: cluster.out(f"sacct -nPX -j {job} -o State"), "COMPLETED")
        until(lambda: cluster.read("calls").split(), ["resume", "suspend"])

    def test_a_node_that_misses_its_boot_deadline_pauses_the_group(self):
        cluster = self.up(config=config(group("a", 'boot_time = "1h"', more='boot_timeout = "500ms"')))
        job = cluster.submit(RUN_ONCE)
        until(lambda: cluster.out("sinfo -hR -o %E"), lambda reason: "paused" in reason and "did not join" in reason)
        self.assertEqual((cluster.state(job), ran(cluster)), ("PENDING", []))

    def test_an_interrupted_job_is_requeued_whole(self):
        cluster = self.up(config=config(group("a", more="interruptible = true")))
        job = cluster.submit("-N2 --interruptible -o out --wrap 'echo ${SLURM_RESTART_COUNT:-0} >>ran; sleep 600'")
        until(lambda: ran(cluster), ["0"])
        cluster.write("cluster/state/providers/local/a-2.interrupt", "")
        until(lambda: cluster.read("out"), lambda warning: "a-2" in warning)
        for pid in set(agents(cluster)) & set(processes_with("local-a-2")):
            os.kill(pid, signal.SIGTERM)
        until(lambda: ran(cluster), ["0", "1"])
        self.assertEqual(cluster.out(f"squeue -h -j {job} -o '%T %D'"), "RUNNING 2")

    def test_an_always_on_node_that_fails_is_replaced_and_its_token_is_spent(self):
        cluster = self.up(config=config(group("a", size=2, more="min = 1\ninterruptible = true"), idle="1h"))
        (first,) = agents(cluster)
        with open(f"/proc/{first}/environ") as environment:
            token = dict(entry.split("=", 1) for entry in environment.read().split("\0") if entry)["MUSTER_JOIN_TOKEN"]
        self.assertIn("refused", cluster.refusal(f"MUSTER_CONF=elsewhere/muster.toml muster join {token}"))
        os.kill(first, signal.SIGTERM)
        until(lambda: agents(cluster), lambda now: len(now) == 1 and now != [first])
        until(lambda: cluster.node_states(), {"a-1": "idle", "a-2": "idle~"})

    def test_a_job_gets_one_architecture(self):
        cluster = self.up(config=config(group("arm", size=2, more='arch = "arm64"'), group("x86", size=2, more='arch = "amd64"')))
        where = "-Q -N2 printenv SLURMD_NODENAME | sort | xargs"
        self.assertEqual(cluster.out(f"srun --arch=ARM64 {where}"), "arm-1 arm-2")
        self.assertEqual(cluster.out(f"srun --arch=x86_64 {where}"), "x86-1 x86-2")
        self.assertIn("sbatch: error", cluster.refusal("sbatch --arch=any -N3 --wrap true"))

    def test_a_sites_own_program(self):
        cluster = self.up(config=config(group("a")))
        machines = cluster.folder / "machines"
        own = f'kind = "command", program = "{ROOT}/packaging/providers/example", args = ["{machines}", "2"]'
        cluster.reconfigure(lambda text: text.replace('kind = "local"', own))
        job = cluster.submit(f"-N2 {RUN_ONCE}")
        cluster.await_state(job, "COMPLETED")
        self.assertEqual(ran(cluster), [f"{job} a-1", f"{job} a-2"])
        until(lambda: (set(cluster.node_states().values()), processes_with(str(machines))), ({"idle~"}, []))

    def test_another_clusters_instances_are_left_alone(self):
        cluster = self.up(config=config(group("a")))
        listed = [{"node": "a-1", "id": "theirs", "token": "0123456789ab-7"}, {"node": "a-9", "id": "theirs-too", "token": "0123456789ab-7"},
                  {"node": "a-3", "id": "theirs-stopped", "token": "0123456789ab-7", "failure": "stopped"},
                  {"node": "a-2", "id": "stray"}, {"node": "a-8", "id": "stray-too"}]
        cluster.write("listed", json.dumps({"instances": listed}))
        program = cluster.write("provider", f'#!/bin/sh\ncd {cluster.folder}\n[ "$1" = release ] && cat >>released\ncat listed\n', 0o755)
        cluster.conf.write_text(cluster.conf.read_text().replace('kind = "local"', f'kind = "command", program = "{program}"'))
        cluster.kill_controller()
        released = until(lambda: cluster.read("released"), lambda text: '"stray"' in text and '"stray-too"' in text)
        self.assertNotIn("theirs", released)

    def failing_provider(self, cluster, boots):
        """The example provider. While the file `fail` is there, it lists the first machine that it launched as failed."""
        example = f"{ROOT}/packaging/providers/example {cluster.folder}/machines 2"
        program = cluster.write("provider", f"""#!/bin/sh
cd {cluster.folder}; request=$(cat)
[ $1 = launch ] && [ ! -e first ] && {{
  if {boots}; then echo "$request" | {example} launch; else echo '{{"instances": [{{"node": "a-1", "id": "vm"}}]}}'; fi | tee first; exit; }}
[ $1 = release ] && [ -e fail ] && mv fail released
[ $1 = list ] && [ -e fail ] && exec sed 's/"node"/"failure": "out of\\\\u001bluck", &/' first
echo "$request" | {example} $1
""", 0o755)
        cluster.reconfigure(lambda text: text.replace('kind = "local"', f'kind = "command", program = "{program}"'))

    def test_an_instance_that_dies_while_it_boots_gives_the_cause(self):
        cluster = self.up(config=config(group("a", size=1, more="interruptible = true")))
        self.failing_provider(cluster, boots="false")
        job = cluster.submit(f"--interruptible {RUN_ONCE}")
        until(lambda: cluster.read("first"))
        cluster.write("fail", "")
        cluster.await_state(job, "COMPLETED")
        self.assertIn("a-1 was lost while it booted: out of luck", cluster.out("muster groups"))
        self.await_all_released(cluster)

    def test_a_stopped_instance_is_released_and_its_job_runs_again(self):
        cluster = self.up(config=config(group("a", size=2, more="interruptible = true")))
        self.failing_provider(cluster, boots="true")
        job = cluster.submit("--interruptible --wrap 'echo ${SLURM_RESTART_COUNT:-0} >>ran; [ -e released ] || sleep 600'")
        until(lambda: ran(cluster), ["0"])
        cluster.write("fail", "")
        cluster.await_state(job, "COMPLETED")
        self.assertEqual(ran(cluster), ["0", "1"])
        self.assertIn("a-1 was lost: out of luck", cluster.out("muster groups"))
        until(lambda: processes_with(str(cluster.folder / "machines")), [])

    def sharing_provider(self, cluster):
        """It writes all tokens of its first launch to `user-data`, and of that launch boots only the first machine."""
        example = f"{ROOT}/packaging/providers/example {cluster.folder}/machines 4"
        slow = cluster.write("slow", f"""#!/bin/sh
cd {cluster.folder}
[ "$MUSTER_JOIN_TOKEN" = "$(tail -1 user-data)" ] && until [ -e boot ]; do sleep 0.1; done
exec musterd "$@"
""", 0o755)
        program = cluster.write("provider", f"""#!/bin/sh
cd {cluster.folder}; request=$(cat)
[ $1 = launch ] && [ ! -e user-data ] && echo "$request" | grep -o 'muster1-[^"]*' >user-data
echo "$request" | MUSTERD={slow} {example} $1
""", 0o755)
        own = f'kind = "command", program = "{program}", shared_tokens = true'
        cluster.reconfigure(lambda text: text.replace('kind = "local"', own).replace("max = 2", "max = 2\nmin = 2"))
        cluster.write("steal", """#!/bin/sh
for token in $(cat user-data); do MUSTER_JOIN_TOKEN=$token MUSTER_CONF=stolen/muster.toml muster join --no-start; done
true
""")
        job = cluster.submit("-w a-1 -o out steal")
        until(lambda: cluster.read("machines/a-1/log"), lambda log: "offering" in log)
        return job

    def test_a_job_finds_only_used_tokens_on_a_machine_that_has_its_siblings(self):
        cluster = self.up(config=config(group("a", size=2)))
        job = self.sharing_provider(cluster)
        cluster.kill_controller()
        until(lambda: cluster.read("machines/a-1/log").count("offering"), 2)
        self.assertEqual((cluster.node_states()["a-1"][-1], cluster.read("out")), ("#", ""))
        cluster.write("boot", "")
        cluster.await_state(job, "COMPLETED")
        self.assertEqual((cluster.read("out").count("refused"), (cluster.folder / "stolen/enrolment").exists()), (2, False))

    def test_a_job_finds_only_void_tokens_when_a_sibling_never_boots(self):
        cluster = self.up(config=config(group("a", size=2, more='boot_timeout = "8s"')))
        job = self.sharing_provider(cluster)
        cluster.await_state(job, "COMPLETED")
        self.assertEqual((cluster.read("out").count("refused"), (cluster.folder / "stolen/enrolment").exists()), (2, False))
        self.assertIn("a-2 did not join", cluster.out("muster groups"))

    def test_renaming_the_cluster_loses_no_instance(self):
        cluster = self.up(config='cluster = "old"\n' + config(group("a")))
        # As EC2 does, it keeps the instances of each cluster apart.
        program = cluster.write("provider", f"""#!/bin/sh
cd {cluster.folder}; request=$(cat); name=$(echo "$request" | grep -o '"cluster":"[a-z]*' | cut -d'"' -f4); echo "$1 $name" >>calls
echo "$request" | {ROOT}/packaging/providers/example {cluster.folder}/$name 2 $1
""", 0o755)
        cluster.reconfigure(lambda text: text.replace('kind = "local"', f'kind = "command", program = "{program}"'))
        job = cluster.submit("--no-requeue --wrap 'until [ -e go ]; do sleep 0.1; done'")
        cluster.await_state(job, "RUNNING")
        cluster.conf.write_text(cluster.conf.read_text().replace('"old"', '"new"'))
        cluster.kill_controller()
        cluster.write("go", "")
        cluster.await_state(job, "COMPLETED")
        until(lambda: cluster.read("calls"), lambda calls: "release" in calls)
        self.assertNotIn("new", cluster.read("calls"))
        self.await_all_released(cluster)
        cluster.out("scontrol reconfigure; srun true")
        self.assertIn("launch new", cluster.read("calls"))
        until(lambda: processes_with(str(cluster.folder / "new")), [])

    def test_the_whole_life_of_a_block(self):
        # Time limits come in minutes, so the block is long at first and is then cut short by a reload.
        def block(start, end):
            return f'block = {{ start = {moment(start)}, end = {moment(end)}, warn_before = "8s", reclaim_before = "4s" }}'

        cluster = self.up(config=config(group("a", size=2, more=block(time.time() + 3600, time.time() + 7200)), idle="1h"))

        def move(start, end):
            lines = cluster.conf.read_text().splitlines()
            cluster.reconfigure(lambda _: "\n".join(block(start, end) if "block =" in one else one for one in lines))

        job = cluster.submit("-N2 -t 10 -o out --open-mode=append --wrap 'echo started; sleep 600'")
        too_long = cluster.submit("-t 300 --wrap true")
        start = int(time.time()) + 8
        move(start, start + 3600)
        until(lambda: cluster.out(f"SLURM_TIME_FORMAT=%s squeue -h -j {job} -o %S"), lambda at: at != "N/A" and int(at) - start in range(30))
        until(lambda: cluster.read("out"), "started\n")
        self.assertGreaterEqual(time.time(), start)

        move(start, start + 7200)
        self.assertEqual(cluster.state(job), "RUNNING")
        move(start, time.time() + 10)
        until(lambda: cluster.read("out"), lambda text: "block" in text)
        cluster.await_state(job, "PENDING")
        until(lambda: agents(cluster), [])
        self.assertEqual((cluster.read("out").count("started"), cluster.state(too_long)), (1, "PENDING"))
        self.assertIn("is valid", cluster.out("muster check"))
