"""sreport, muster report, node events and sdiag, against what sacct and sinfo say."""

import csv
from datetime import datetime

from frame import Case, in_lab, until

PERIOD = "start=now-1hour end=now+1hour"


def seconds(start, end):
    return int((datetime.fromisoformat(end) - datetime.fromisoformat(start)).total_seconds())


class Reports(Case):
    def test_usage_is_that_of_every_attempt_task_and_part_even_when_they_have_left_memory(self):
        cluster = self.up("--nodes 2 --cpus 4")
        cluster.reconfigure(lambda text: text + '\n[jobs]\nkeep_ended = "1s"\n')
        cluster.submit("-a 1-3 --wrap 'sleep 1'")
        cluster.submit("-c2 : -c1 --wrap 'sleep 1'")
        cluster.submit("--retries=1 --wrap 'sleep 1; exit 1'")
        until(lambda: cluster.out("squeue -h -t all"), "")
        cluster.kill_controller()
        used = sum(map(int, cluster.out("sacct -DXnP -o CPUTimeRAW").split()))
        self.assertGreaterEqual(used, 8)
        self.assertEqual(cluster.out(f"sreport -nP -t seconds user top {PERIOD} format=Used"), str(used))
        line = cluster.out(f"sreport -nP -t seconds cluster utilization {PERIOD}")
        *parts, reported = map(int, line.split("|")[1:])
        self.assertEqual((parts[0], sum(parts)), (used, reported))

    def test_an_outage_is_an_event_and_down_time_across_a_restart(self):
        cluster = self.up("--nodes 2 --cpus 4")
        events = lambda: [line.split("|") for line in cluster.out("sacctmgr -nP show event format=Node,State,Reason,Start,End,Duration").splitlines()]
        cluster.out("scontrol update NodeName=n2 State=DRAIN Reason='=1+1'")
        cluster.kill_controller()
        until(lambda: events()[0][5] >= "00:00:02")
        cluster.out("scontrol update NodeName=n2 State=RESUME")
        [[node, state, reason, start, end, _]] = events()
        self.assertEqual((node, state, reason), ("n2", "DRAIN", "=1+1"))
        self.assertEqual(cluster.out(f"sreport -nP -t seconds cluster utilization {PERIOD} format=Down"), str(4 * seconds(start, end)))

        [row] = csv.DictReader(cluster.out("muster report --csv down").splitlines())
        self.assertEqual((row["node"], row["times"], row["last_reason"]), ("n2", "1", "'=1+1"))
        capacity = {row["resource"]: row for row in cluster.json("muster report --json")["capacity"]}
        self.assertEqual((capacity["cpu"]["count"], round(capacity["cpu"]["down_hours"] * 3600)), (8, 4 * seconds(start, end)))

    def test_maintenance_is_planned_down_and_purged_history_is_told(self):
        cluster = self.up("--nodes 1")
        cluster.out("scontrol create reservation StartTime=now Duration=60 Nodes=ALL Users=root Flags=MAINT")
        until(lambda: int(cluster.out(f"sreport -nP -t seconds cluster utilization {PERIOD} format=PlannedDown")))
        cluster.reconfigure(lambda text: text + '\n[accounting]\nkeep_history = "10m"\n')
        for line in [f"sreport cluster utilization {PERIOD}", "muster report", "muster report --csv capacity"]:
            self.assertIn("history is kept only from", cluster.run(line).stderr, line)

    def test_no_name_in_the_csv_is_a_formula(self):
        cluster = self.up("--nodes 1")
        cluster.out("srun -A '@sum(a1)' sleep 1")
        rows = list(csv.DictReader(cluster.out("muster report --csv").splitlines()))
        self.assertEqual([row["name"] for row in rows if row["by"] == "account"], ["'@sum(a1)"])

    @in_lab()
    def test_sacct_shows_the_last_attempt_that_matches(self, lab):
        """The answers are those of Slurm 22.05."""
        job = lab.submit("-J first -p debug -w n1 --wrap 'until [ -e go ]; do sleep 0.1; done'")
        lab.await_state(job, "RUNNING")
        lab.out(f"scontrol requeuehold {job}")
        lab.await_state(job, "PENDING")
        lab.out(f"scontrol update JobId={job} Partition=gpu ReqNodeList=n3 JobName=second; touch go; scontrol release {job}")
        lab.await_state(job, "COMPLETED")
        answers = {"": "second", "-D": "first second", "-s RQ": "first", "-s CD": "second", "-s RQ,CD": "second", "-s R": "second",
                   "-s F": "", "-N n1": "", "-N n3": "second", "-r debug": "first", "--name first": "first"}
        for chosen in ("", f"-j {job}"):
            shown = {options: " ".join(lab.out(f"sacct -nPX -S now-1hour -E now+1hour -o JobName {chosen} {options}").split())
                     for options in answers}
            self.assertEqual(shown, answers)

    def test_each_task_of_an_array_that_was_cancelled_and_requeued_is_shown_once(self):
        cluster = self.up("--nodes 1")
        for requeued, indices in {"": [0, 1, 2, 3], "_1": [1], "_3": [3], "_[0-2]": [0, 1, 2]}.items():
            job = cluster.submit("-H -a 0-3 --wrap true")
            cluster.out(f"scancel {job}; scontrol requeue {job}{requeued}; scontrol release {job}{requeued}")
            until(lambda: cluster.out("squeue -h"), "")
            for index in range(4):
                state = "COMPLETED" if index in indices else "CANCELLED"
                self.assertEqual(cluster.out(f"sacct -nPX -j {job}_{index} -o State | cut -d ' ' -f 1"), state, (requeued, index))
            self.assertEqual(cluster.out(f"sacct -nPX -j {job}_1 -s CA -S now-1hour -E now+1hour -o JobID"), f"{job}_1")

    @in_lab()
    def test_a_user_who_has_left_is_still_found_by_name(self, lab):
        lab.out("as-user user2 srun true; as-user user1 srun true")
        held = lab.submit("-H --wrap true", "user2")
        waiting = lab.submit("-p debug -t 60 --wrap true", "user2")
        lab.out("grep -v ^user2: /etc/passwd >passwd; cat passwd >/etc/passwd")
        self.assertEqual(lab.out("squeue -h -u user2 -S i -o '%i %u'"), f"{held} user2\n{waiting} user2")
        self.assertEqual(lab.out("sprio -h -u user2 -o '%i %u'").split(), [waiting, "user2"])
        lab.out("scontrol update JobName=wrap UserId=user2 Comment=left")
        self.assertEqual(lab.out("squeue -h -o %k").split(), ["left"] * 2)
        self.assertIn("Invalid user", lab.refusal("scontrol update JobName=wrap UserId=user3 Comment=x"))
        self.assertIn("UserId is empty", lab.refusal("scontrol update JobName=wrap UserId=, Comment=x"))
        self.assertEqual(lab.out("sacct -nPX -u user2 -o User").split(), ["user2"] * 3)
        lab.out("scancel -u user2")
        self.assertEqual(lab.state(held), "CANCELLED")
        self.assertEqual(lab.out("squeue -h -u user2; sacct -n -u user2 -S 2020-01-01 -E 2020-01-02"), "")
        for command in ["squeue", "sacct", "sprio"]:
            self.assertIn("Invalid user", lab.refusal(f"{command} -u user3"))
