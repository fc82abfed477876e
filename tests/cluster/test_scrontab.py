"""Recurring jobs, beyond the recorded cases."""

import calendar
import os
import time
from unittest import mock

from frame import Case, in_lab, needs, until
from trio import THREE, Controllers

ENABLED = "ScronParameters=enable"
# Summer time begins on the last Sunday of March, at 01:00 UTC, which is 02:00 there.
ZONE = "CET-1CEST,M3.5.0,M10.5.0/3"
DAY = 86_400


class Scrontab(Case):
    @needs("faketime")
    @in_lab(conf=ENABLED)
    def test_an_entry_runs_once_for_each_time_across_a_restart_a_new_leader_and_summer_time(self, lab):
        year = time.gmtime().tm_year + 1
        sunday = max(week[calendar.SUNDAY] for week in calendar.monthcalendar(year, 3))
        change = calendar.timegm((year, 3, sunday, 1, 0, 0))
        # 02:30 on Saturday, 03:30 on Sunday, which has no 02:30, and 02:30 on Monday and Tuesday.
        times = [change - DAY + 1800, change + 1800, change + DAY - 1800, change + 2 * DAY - 1800]

        def set_clock(moment):
            lab.write("clock.new", f"+{moment - int(time.time())}").rename(lab.folder / "clock")

        def await_wait_for(index):
            listing = "SLURM_TIME_FORMAT=%s on n4 squeue -h -o '%T %S'"
            until(lambda: lab.run(listing).stdout.strip(), f"PENDING {times[index]}")
            self.assertEqual(lab.read("runs"), "run\n" * index)

        set_clock(times[0] - 3600)
        fake = {"LD_PRELOAD": lab.out("faketime -m now printenv LD_PRELOAD"), "TZ": ZONE, "DONT_FAKE_MONOTONIC": "1",
                "FAKETIME_TIMESTAMP_FILE": str(lab.folder / "clock"), "FAKETIME_NO_CACHE": "1"}
        with mock.patch.dict(os.environ, fake):
            controllers = Controllers.three(lab)
            lab.out("scrontab -", stdin=f"#SCRON -w n3 -t 5\n30 2 * * * echo run >>{lab.folder}/runs\n")
            await_wait_for(0)
            set_clock(times[0] - 1)
            await_wait_for(1)

            controllers.kill(*THREE)
            set_clock(times[1] + 60)
            controllers.start(*THREE)
            await_wait_for(2)

            set_clock(times[2] - 1)
            controllers.kill(controllers.leader())
            await_wait_for(3)
        self.assertEqual(lab.out("on n4 sacct -nPXD -S 2000-01-01 -E 2100-01-01 -o State").split(), ["COMPLETED"] * 3 + ["PENDING"])
        self.assertIn("30 2 * * * echo run", lab.out("on n4 scrontab -l"))

    @in_lab("--nodes 1", conf=ENABLED)
    def test_a_table_as_windows_saves_it_and_one_that_is_edited(self, lab):
        (lab.folder / "tab").write_bytes('\ufeffWHO = "a b"\r\n #SCRON -J one # why\r\n@daily\techo "$WHO" >>~/who\r\n'.encode())
        lab.out("SBATCH_JOB_NAME=other as-user user1 scrontab tab")
        number = lab.out("squeue -h -n one -o %i")
        lab.out(f"scontrol update JobId={number} StartTime=now")
        until(lambda: lab.run("cat ~user1/who").stdout, "a b\n")

        lab.out("as-user user1 env EDITOR='sed -i s/one/two/' scrontab -e")
        until(lambda: lab.out("squeue -h -o %j"), "two")
        refusal = lab.refusal("as-user user1 env EDITOR='sed -i s/daily/never/' scrontab -e")
        self.assertRegex(refusal, r"(?s)your edits are in /.*names no times.*line 3")
        self.assertIn("Access/permission denied", lab.refusal("as-user user2 scrontab -u user1 -l"))
        self.assertIn("@daily", lab.out("scrontab -u user1 -l"))
        lab.out("scrontab -u user1 -r")
        self.assertEqual(lab.out("squeue -h"), "")
