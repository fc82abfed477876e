"""What the REST API's routes do, beyond the recorded cases of `tests/rest`."""

import getpass
import json

from frame import Case, until
from rest import Api, job

USER = getpass.getuser()
GPUS = """
[groups.a]
nodes = "n[1-2]"
cpus = 4
memory = "8G"
features = ["fast"]
gres = [{ name = "gpu", type = "a100", count = 2 }]
[partitions.p]
groups = ["a"]
default = true
"""


def number(value):
    return {"set": True, "infinite": False, "number": value}


class Jobs(Case):
    def test_a_description_gives_the_job_that_sbatchs_options_give(self):
        cluster = self.up(config=GPUS)
        api = Api.of(cluster)
        differing = ["job_id", "step_id", "submit_time", "submit_line", "allocating_node", "accrue_time"]
        for options, fields in [
            ("-N1-2 -n2 -c2 --mem-per-cpu=100 -t 90 --time-min=5", {
                "minimum_nodes": 1, "maximum_nodes": 2, "tasks": 2, "cpus_per_task": 2, "memory_per_cpu": number(100),
                "time_limit": 90, "time_minimum": number(5)}),
            ("--mem=2G -t 1:30:00", {"memory_per_node": "2G", "time_limit": "1:30:00", "contiguous": ""}),
            ("-G a100:2 --cpus-per-gpu=2 --mem-per-gpu=300", {
                "tres_per_job": "gres/gpu:a100=2", "cpus_per_tres": "gres/gpu:2", "memory_per_tres": "gres/gpu:300"}),
            ("--gres=gpu:1 --exclusive -C fast -x n2 --contiguous", {
                "tres_per_node": "gres:gpu:1", "shared": ["none"], "constraints": "fast", "excluded_nodes": "n2",
                "contiguous": True}),
            ("-n3 --no-requeue --nice=5 --begin=uts4000000000 --deadline=uts4100000000 -t 1", {
                "minimum_cpus": 3, "requeue": False, "nice": 5, "begin_time": number(4_000_000_000),
                "deadline": 4_100_000_000, "time_limit": 1}),
            ("--mail-type=END,TIME_LIMIT_90 --mail-user=a --spread-job --kill-on-invalid-dep=yes", {
                "mail_type": ["END", "TIME=90%"], "mail_user": "a", "flags": ["SPREAD_JOB", "KILL_INVALID_DEPENDENCY"]}),
        ]:
            with self.subTest(options):
                ids = [cluster.submit(f"-H -J same -o out {options} --wrap true"),
                       api.ok("POST", "slurm/job/submit", job(cluster, hold=True, name="same", **fields))["job_id"]]
                shown = [{**api.get(f"slurm/job/{each}")["jobs"][0], **dict.fromkeys(differing)} for each in ids]
                self.assertEqual(*shown)

    def test_a_job_gets_its_limits_and_its_warning_signal_and_a_script_from_windows_runs(self):
        cluster = self.up("-N1")
        api = Api.of(cluster)
        body = job(cluster, "trap 'ulimit -n; umask; exit' USR1\r\n#SBATCH -t 5\r\nwhile :; do sleep 0.1; done\r\n",
                   rlimits={"nofile": 321}, time_limit=1, kill_warning_signal="USR1", kill_warning_delay=59,
                   kill_warning_flags=["BATCH_JOB"])
        _, reply = api.send("POST", "slurm/job/submit", b"\xef\xbb\xbf" + json.dumps(body).encode())
        self.assertRegex(" ".join(warning["description"] for warning in reply["warnings"]), "#SBATCH lines have no effect.*CR LF")
        until(lambda: cluster.read("out"), "321\n0022\n")

    def test_a_field_is_refused_if_going_on_could_be_wrong_and_otherwise_warned_of(self):
        cluster = self.up("-N1")
        api = Api.of(cluster)
        cluster.write("hosts", "n1")
        for fields, words in [
            ({"reboot": True}, "cannot reboot"), ({"burst_buffer": "a"}, "no burst buffers"),
            ({"required_nodes": [f"{cluster.folder}/hosts"]}, "cannot name a file"), ({"clusters": "other"}, "does not reach"),
            ({"current_working_directory": "here"}, "must start with /"), ({"tres_per_job": "gres/fpga:1"}, "only for GPUs"),
            ({"memory_per_node": 1, "memory_per_cpu": 1}, "mutually exclusive"), ({"group_id": "no-such"}, "not in the group"),
            ({"environment": ["A=\0"]}, "NUL"), ({"tasks": 1, "minimum_cpus": 2}, "more than the tasks have"),
            ({"minimum_cpus": -4}, "0 or more"), ({"rlimits": {"nofile": -5}}, "0 or more"), ({"begin_time": {"infinite": True}}, "0 or more"),
            ({"begin_time": 1_900_000_000_000}, "too far ahead"), ({"nodes": "1", "minimum_nodes": 3}, "above the most"),
            ({"requeue": False, "flags": ["EXPEDITED_REQUEUE"]}, "contradicts"),
        ]:
            status, _, description = api.refusal("POST", "slurm/job/submit", job(cluster, **fields))
            self.assertEqual((status, words in description), (422, True), description)
        self.assertEqual(api.ok("POST", "slurm/job/submit", job(cluster, flags=["TEST_NOW_ONLY"]))["job_id"], 0)
        self.assertEqual(cluster.out("squeue -h -t all"), "")
        fields = {"network": "x", "flags": ["MAGNETIC"], "shared": ["oversubscribe"], "reboot": False, "extra": ""}
        _, reply = api.send("POST", "slurm/job/submit", job(cluster, **fields))
        self.assertEqual([warning["source"] for warning in reply["warnings"]], ["job/network", "job/shared", "job/flags"])

    def test_an_update_reaches_an_arrays_tasks_and_empty_text_clears(self):
        cluster = self.up("-N1")
        api = Api.of(cluster)
        array = api.ok("POST", "slurm/job/submit", job(cluster, array="1-3", hold=True, comment="old"))["job_id"]
        api.ok("POST", f"slurm/job/{array}_2", {"comment": "", "time_limit": {"infinite": True}, "admin_comment": "seen"})
        shown = {each["array_task_string"] or each["array_task_id"]["number"]: (each["comment"], each["admin_comment"])
                 for each in api.get(f"slurm/job/{array}")["jobs"]}
        self.assertEqual(sorted(shown.values()), [("", "seen"), ("old", "")])
        self.assertIn("changes nothing", api.refusal("POST", f"slurm/job/{array}", {"job": {"comment": "new"}})[2])
        cluster.kill_controller()
        self.assertEqual(cluster.out(f"sacct -nXP -j {array}_2 -o AdminComment"), "seen")

    def test_an_update_changes_what_it_names_and_no_more(self):
        cluster = self.up(config=GPUS.replace("n[1-2]", "n[1-4]"))
        api = Api.of(cluster)
        route = "slurm/job/" + cluster.submit("-H -N2-3 -n4 -G2 --exclusive --begin=now+1day --deadline=now+2days -t 5 --wrap true")
        for body, words in [({"minimum_cpus": 8}, "cannot be changed"), ({"current_working_directory": "here"}, "must start with /")]:
            self.assertIn(words, api.refusal("POST", route, body)[2])
        _, reply = api.send("POST", route, {"maximum_nodes": 4, "tres_per_job": "", "shared": [], "begin_time": 0, "deadline": 0})
        self.assertEqual((reply["errors"], [warning["source"] for warning in reply["warnings"]]), ([], ["deadline"]))
        [shown] = api.get(route)["jobs"]
        self.assertEqual([shown[key] for key in ["node_count", "max_nodes", "tres_per_job", "shared"]], [number(2), number(4), "", []])
        api.ok("POST", route, {"hold": False})
        until(lambda: api.get(route)["jobs"][0]["job_state"], ["COMPLETED"])

    def test_many_jobs_are_cancelled_only_by_conditions_that_were_all_read(self):
        cluster = self.up("-N1")
        api = Api.of(cluster)
        first, second = (cluster.submit(f"-H -J {name} --wrap true") for name in ["first", "second"])
        for body in [{}, {"signal": "KILL"}, {"user_name": USER, "name": "first"}, {"user_name": USER, "jobs": []},
                     {"user_name": USER, "partition": " "}, {"user_name": USER, "flags": ["BATCH"]}]:
            self.assertEqual(api.refusal("DELETE", "slurm/jobs", body)[0], 422)
        for query, body in [("?sig=USR1", None), ("", {"signal": "USR1"})]:
            self.assertEqual(api.refusal("DELETE", f"slurm/job/{second}{query}", body)[0], 422)
        api.ok("DELETE", "slurm/jobs", {"user_name": USER, "job_state": ["RUNNING"]})
        self.assertEqual(api.ok("DELETE", "slurm/jobs", {"user_name": USER, "job_name": "first"})["status"], [])
        self.assertEqual([cluster.state(first), cluster.state(second)], ["CANCELLED", "PENDING"])

    def test_a_requeued_job_has_each_attempt_in_history(self):
        cluster = self.up("-N1")
        api = Api.of(cluster)
        id_ = cluster.submit("--wrap 'test $SLURM_RESTART_COUNT || sleep 600'")
        cluster.await_state(id_, "RUNNING")
        api.get(f"slurm/job/{id_}/requeue?SpecialExit")
        until(lambda: api.get(f"slurm/jobs/state?job_id={id_}")["jobs"][0]["state"], ["PENDING", "SPECIAL_EXIT"])
        self.assertTrue(api.get(f"slurm/job/{id_}")["jobs"][0]["hold"])
        api.ok("POST", f"slurm/job/{id_}", {"hold": False, "begin_time": 1})
        until(lambda: [each["state"]["current"] for each in api.get("slurmdb/jobs?show_duplicates=true")["jobs"]],
              [["REQUEUED"], ["COMPLETED"]])
        self.assertEqual(api.get("slurmdb/jobs?state=FAILED&start_time=2020-01-01T00:00:00Z")["jobs"], [])
        self.assertEqual(api.refusal("GET", "slurmdb/jobs?start_time=soon")[0], 422)

    def test_the_commands_print_what_the_routes_give_in_every_version(self):
        cluster = self.up(config=GPUS)
        api = Api.of(cluster)
        cluster.out("sbatch -W --wrap 'srun true'; sbatch -H -a 1-3 --wrap true")
        for version in ["v0.0.42", "v0.0.43", "v0.0.44", "v0.0.45"]:
            for command, route, key in [
                ("scontrol show job", "slurm/jobs", "jobs"), ("scontrol show partition", "slurm/partitions", "partitions"),
                ("sacct -j 1", "slurmdb/job/1", "jobs"), ("squeue -t all --only-job-state -S i", "slurm/jobs/state", "jobs"),
                ("sacctmgr show user", "slurmdb/users?with_assocs=true", "users"), ("sacctmgr show qos", "slurmdb/qos", "qos"),
            ]:
                printed = cluster.json(command.replace(" ", f" --json={version} ", 1))
                self.assertEqual(printed[key], api.get(route, version=version)[key], (command, version))
        settings = cluster.json("scontrol --json show config")["slurm_conf"]
        self.assertEqual(settings, api.get("slurm/conf")["slurm_conf"])
        self.assertEqual((settings["KillWait"], settings["PreemptMode"], settings["GresTypes"]), (30, ["DISABLED"], ["gpu"]))


class Site(Case):
    def test_what_was_read_can_be_sent_back_and_changes_nothing(self):
        cluster = self.up("-N1")
        api = Api.of(cluster)
        cluster.out("""sacctmgr -i add qos low PreemptMode=off
            sacctmgr -i add qos high Preempt=low PreemptMode=requeue Flags=NoDecay UsageFactor=0.5 GraceTime=9 GrpJobs=1 \\
              GrpSubmitJobs=2 MaxJobsPA=3 MaxJobsPU=4 MaxSubmitPA=5 MaxSubmitPU=6 MaxWall=7 GrpTRES=mem=8G GrpTRESMins=cpu=9 \\
              MaxTRESPA=node=10 MaxTRES=gres/gpu=11 MaxTRESPU=cpu=12
            sacctmgr -i add account a qos=high,low DefaultQOS=low GrpJobs=1 GrpSubmitJobs=2 MaxJobs=3 MaxSubmitJobs=4 MaxWall=5
            sacctmgr -i add account b parent=a fairshare=parent GrpTRES=cpu=6 GrpTRESMins=cpu=7 MaxTRES=mem=1G
            sacctmgr -i add user ann account=a,b DefaultAccount=b AdminLevel=Operator""")

        def read():
            return {key: api.get(f"slurmdb/{key}")[key] for key in ["qos", "accounts", "associations", "users"]}
        before = read()
        own = cluster.out("sacctmgr -nP show assoc WOPLimits")
        for has_lost_all in [False, True]:
            if has_lost_all:
                api.ok("DELETE", "slurmdb/account/a")
                for name in ["high", "low"]:
                    self.assertEqual(api.ok("DELETE", f"slurmdb/qos/{name}")["removed_qos"], [name])
            for key, items in before.items():
                status, reply = api.send("POST", f"slurmdb/{key}", {key: items})
                self.assertEqual((status, reply["errors"]), (200, []))
            self.assertEqual(read(), before)
            self.assertEqual(cluster.out("sacctmgr -nP show assoc WOPLimits") == own, not has_lost_all)
            self.assertEqual(cluster.out("sacctmgr -nP show qos low format=PreemptMode"), "cluster" if has_lost_all else "off")

    def test_an_edit_takes_effect_whole_and_a_removal_takes_what_it_names(self):
        cluster = self.up("-N1")
        api = Api.of(cluster)
        both = [{"account": "a"}, {"account": "absent", "user": "ann"}]
        self.assertEqual(api.refusal("POST", "slurmdb/associations", {"associations": both})[:2], (422, 2045))
        self.assertEqual(cluster.out("sacctmgr -nP show account format=Account"), "root")
        api.ok("POST", "slurmdb/accounts_association", {"association_condition": {"accounts": ["a", "b"], "association": {"maxjobs": 2}}})
        api.ok("POST", "slurmdb/users_association", {"association_condition": {"users": ["ann", "bo"], "accounts": ["a", "b"]}})
        for query in ["", "?user=", "?user=ann&acount=a", "?account=a&user=", "?user=%22%22&parent_account=root", "?account=root"]:
            self.assertEqual(api.refusal("DELETE", f"slurmdb/associations{query}")[0], 422)
        self.assertEqual(api.refusal("DELETE", "slurmdb/user/ann?account=a")[0], 422)
        self.assertEqual(api.send("DELETE", "slurmdb/associations?user=ANN")[1]["removed_associations"], [])
        many = {"users": [f"u{n}" for n in range(400)], "accounts": [f"a{n}" for n in range(400)]}
        self.assertIn("at most 100000", api.refusal("POST", "slurmdb/users_association", {"association_condition": many})[2])
        self.assertIn("2 associations match", api.refusal("DELETE", "slurmdb/association?user=ann")[2])
        api.ok("DELETE", "slurmdb/association?user=ann&account=a")
        api.ok("DELETE", "slurmdb/user/bo")
        self.assertEqual(cluster.out("sacctmgr -nP show assoc account=a,b format=Account,User,MaxJobs").split(), ["a||2", "b||2", "b|ann|2"])

    def test_a_reservation_and_a_partition_are_made_changed_and_removed(self):
        cluster = self.up("-N2")
        api = Api.of(cluster)
        made = {"name": "r", "node_list": ["n1"], "users": [USER], "start_time": 4_000_000_000, "duration": 30, "flags": ["MAINT"]}
        self.assertEqual(api.ok("POST", "slurm/reservation", made)["reservations"][0]["end_time"], number(4_000_001_800))
        api.ok("POST", "slurm/reservations", {"reservations": [{"name": "r", "node_list": "n[1-2]", "flags": ["NO_MAINT", "DAILY"]}]})
        self.assertRegex(cluster.out("scontrol show reservation r"), r"Nodes=n\[1-2\] .* Flags=DAILY\n")
        self.assertEqual(api.send("POST", "slurm/reservation", made, version="v0.0.42")[0], 404)
        api.ok("DELETE", "slurm/reservation/r")
        self.assertEqual(api.get("slurm/reservations")["reservations"], [])

        api.ok("POST", "slurm/partitions", {"partitions": [{"name": "q", "nodes": {"configured": "n2"}, "flags": ["HIDDEN"]}]})
        api.ok("POST", "slurm/partitions", {"partitions": [{"name": "q", "maximums": {"time": 5}, "partition": {"state": ["DOWN"]}}]})
        self.assertEqual(cluster.out("sinfo -ah -p q -o '%N %l %a'"), "n2 5:00 down")
        api.ok("DELETE", "slurm/partition/q")
        self.assertEqual(api.refusal("GET", "slurm/partition/q")[:2], (422, 2000))
