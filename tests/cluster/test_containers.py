"""What tasks find in a container, and how the options get from a job to its steps. `tests/containers` has more."""

from pathlib import Path

from frame import in_lab, needs, until
from registry import ContainerCase, cached, folder_image, layer

WORK = "--container-mounts=.:/proj --container-workdir=/proj"
GATE = "touch began; until [ -e go ]; do sleep 0.1; done"


class Options(ContainerCase):
    def test_a_scripts_steps_run_in_its_container_and_its_jobs_do_not(self):
        cluster, registry = self.cluster(nodes="n[1-2]"), self.registry()
        image, other = (registry.push(name, layer({"mark": f"{name}\n"})) for name in ["app", "other"])
        cluster.write("next.sh", "#!/bin/sh\n#SBATCH -o next.out\ntest -e /mark || echo next on the host\n")
        cluster.write("job.sh", f"""#!/bin/sh
            squeue -h -j $SLURM_JOB_ID -o %T; wc -l <$MUSTER_HOSTFILE
            srun cat /mark note
            srun -N1 {other} cat /mark note
            srun -N1 --container-image= sh -c 'test -e /mark || echo on the host'
            sbatch -Q next.sh""")
        cluster.write("note", "note\n")
        job = cluster.submit(f"-N2 -o out {image} --container-mounts=. --container-workdir=$PWD job.sh")
        cluster.await_state(job, "COMPLETED")
        lines = cluster.read("out").splitlines()
        self.assertEqual((lines[:2], sorted(lines[2:6]), lines[6:]),
                         (["RUNNING", "2"], ["app", "app", "note", "note"], ["other", "note", "on the host"]))
        until(lambda: cluster.read("next.out"), "next on the host\n")

    def test_a_scripts_folder_and_variables_reach_its_steps_and_the_images_do_not_reach_its_jobs(self):
        cluster, registry = self.cluster(), self.registry()
        image = registry.push("app", Env=["CHANGED=image", "LEFT=image", "PATH=/bin"], WorkingDir="/app")
        cluster.write("data/note", "note")
        cluster.write("job.sh", """#!/bin/sh
            sbatch -Q -o first.out --wrap 'echo $PWD $LEFT ${CHANGED-unset} $PATH'
            srun -o /app/lost.out true
            export CHANGED=script; cd /proj/data
            srun -o step.out --container-mounts=./note:/note sh -c 'echo $PWD $CHANGED $LEFT $(cat /note)'""")
        cluster.out(f"LEFT=job sbatch -W -o out {image} --container-mounts=.:/proj job.sh")
        self.assertEqual(cluster.read("data/step.out"), "/proj/data script image note\n")
        self.assertIn("add it to --container-mounts", cluster.read("out"))
        until(lambda: cluster.read("first.out"), f"{cluster.folder} job unset {cluster.env['PATH']}\n")

    def test_a_mount_above_the_jobs_files_and_the_socket_does_not_hide_them(self):
        cluster, image = self.cluster(), self.registry().push("app")
        cluster.out(f"sbatch -W -o out {image} --container-mounts=tmpfs:/tmp --wrap 'cat $MUSTER_HOSTFILE; squeue -ho %T'")
        self.assertRegex(cluster.read("out"), r"^n1.*\nRUNNING\n$")

    def test_a_program_that_is_only_on_the_node_is_explained(self):
        cluster, image = self.cluster(), self.registry().push("app")
        cluster.write("job.sh", "#!/bin/bash\ntrue\n", 0o755)
        self.assertIn("see --container-workdir", cluster.refusal(f"srun {image} ./job.sh"))
        self.assertIn("the image has no /bin/bash", cluster.run(f"sbatch -W -o out {image} job.sh; cat out").stdout)

    def test_a_variable_stands_in_only_for_an_option_that_is_not_given(self):
        cluster, registry = self.cluster(), self.registry()
        image, other = (registry.push(name, layer({"mark": name})) for name in ["app", "other"])
        cluster.env |= {"PYXIS_CONTAINER_IMAGE": other.split("=")[1], "PYXIS_CONTAINER_WRITABLE": "0",
                        "PYXIS_CONTAINER_MOUNTS": "tmpfs:/m/variable"}
        self.assertEqual(cluster.out("srun sh -c 'cat /mark; touch /new 2>/dev/null || ls /m'"), "othervariable")
        cluster.write("job.sh", f"#!/bin/sh\n#SBATCH {image} --container-writable --container-mounts=tmpfs:/m/a\n"
                                "touch /new && srun sh -c 'touch /new && cat /mark && echo $(ls /m)'")
        cluster.out("sbatch -W -o out --container-mounts=tmpfs:/m/b job.sh")
        self.assertEqual(cluster.read("out"), "appa b\n")

    def test_a_template_and_each_part_of_a_job_have_their_own_image(self):
        registry = self.registry()
        first, second = (registry.push(name, layer({"mark": f"{name}\n"})) for name in ["first", "second"])
        cluster = self.cluster(f'[templates.t]\ncontainer_image = "{first.split("=")[1]}"', nodes="n[1-2]")
        for line in ["srun --template=t cat /mark", "salloc --template=t srun cat /mark",
                     "sbatch -QW -o out --template=t --wrap 'cat /mark' && cat out"]:
            self.assertEqual(cluster.out(line), "first")
        self.assertEqual(cluster.out(f"srun --template=t {second} cat /mark"), "second")
        cluster.out("srun --template=t --container-image= test ! -e /mark")
        for line in [f"srun -l {first} : {second} cat /mark", f"salloc {first} : {second} srun -l --het-group=0,1 cat /mark"]:
            self.assertEqual(cluster.out(f"{line} | sort"), "0: first\n1: second")

    def test_an_option_that_cannot_work_is_refused_or_warned_of(self):
        cluster = self.cluster()
        for options, words in [
            ("--container=/bundle", "use --container-image"), ("--container-image=Ubuntu", "capitals"),
            ("--container-image=a --container-mounts=/a:/b:readonly", '"readonly"'), ("--container-name=../x", "no slash"),
            ("--container-image=./a.sif --container-name=x", "not possible with a .sif"),
            ("--container-image=/etc/passwd", "not a squashfs file"),
            ("--container-image=/ --container-save=/proc/a.sqsh", "could not be saved"),
        ]:
            self.assertIn(words, cluster.refusal(f"srun {options} true"))
        self.assertIn("--container-mounts has no effect", cluster.out("srun --container-mounts=/a true 2>&1"))

    def test_a_sif_file_goes_to_apptainer(self):
        cluster = self.cluster()
        line = "srun --container-image=a.sif --container-mounts=/a:/b:ro --container-workdir=/b --container-env=X ls -l"
        self.assertIn("needs Apptainer", cluster.refusal(f"PATH=$(dirname $(command -v srun)) {line}"))
        cluster.write("tools/apptainer", '#!/bin/sh\necho "$APPTAINERENV_X" "$@"\n', 0o755)
        self.assertRegex(cluster.out(f"X=1 PATH=$PWD/tools:$PATH {line}"),
                         rf"^1 exec --writable-tmpfs --pwd=/b --bind=\S+ --bind=/a:/b:ro {cluster.folder}/a.sif ls -l$")

    def test_an_entrypoint_runs_once_and_its_failure_is_shown(self):
        cluster, registry = self.cluster(), self.registry()
        start = '#!/bin/sh\necho banner; echo once >>/tmp/runs; export SEEN=${WORD-none}; [ "$WORD" != bad ] && exec "$@"\n'
        image = registry.push("app", layer({"start": start}), Entrypoint=["/start"], Env=["SLURM_PROCID=9"])
        srun = f"srun {image} --container-entrypoint"
        said = cluster.out(f"WORD=job {srun} -n2 sh -c 'echo $SLURM_PROCID $SEEN $(cat /tmp/runs)' 2>&1 | sort")
        self.assertEqual(said, "0 none once\n1 none once")
        self.assertEqual(cluster.out(f"{srun} --container-entrypoint-log true 2>&1"), "banner")
        self.assertRegex(cluster.refusal(f"WORD=bad {srun} --container-env=WORD true"), "entrypoint has failed.* banner")


class Keeping(ContainerCase):
    def test_steps_share_a_named_container_while_it_runs(self):
        cluster, registry = self.cluster(), self.registry()
        image = registry.push("app")
        self.assertIn("no step is running", cluster.refusal("srun --container-name=mine:exec true"))
        cluster.refusal(f"srun {image} --container-name=mine --container-workdir=/absent true")
        job = cluster.submit(f"-o out {image} --container-name=mine:create {WORK} --wrap 'echo first >/tmp/a; {GATE}; cat /b'")
        until((cluster.folder / "began").exists)
        self.assertEqual(cluster.out("srun --container-name=mine:exec sh -c 'cat /tmp/a; ls /proj/began; echo second >/b'"),
                         "first\n/proj/began")
        self.assertIn("exists already", cluster.refusal(f"srun {image} --container-name=mine:create true"))
        self.assertIn("another step is running", cluster.refusal("srun --container-name=mine:remove true"))
        cluster.write("go", "")
        cluster.await_state(job, "COMPLETED")
        self.assertEqual(cluster.read("out"), "second\n")
        self.assertIn("could not be saved", cluster.refusal("srun --container-name=mine:remove --container-save=absent/a.sqsh true"))
        self.assertEqual(cluster.out("srun --container-name=mine:remove sh -c 'test ! -e /proj && cat /b'"), "second")
        self.assertEqual(cached(cluster, "named") + cached(cluster, "scratch"), [])

    @needs("mksquashfs")
    def test_a_saved_file_is_replaced_only_by_a_whole_one(self):
        cluster, registry = self.cluster(), self.registry()
        image = registry.push("app", Env=["WORD=a b"], WorkingDir="/app")
        saved = "srun --container-image=out/saved.sqsh sh -c 'echo $WORD $PWD $(cat /mark)'"
        save = f"{image} --container-save=out/saved.sqsh"
        cluster.out(f"mkdir out; srun {save} sh -c 'echo first >/mark; touch /closed; chmod 0 /closed'")
        self.assertEqual(cluster.out(saved), "a b /app first")

        job = cluster.submit(f"-o log {save} {WORK} --wrap 'echo second >/mark; {GATE}'")
        until((cluster.folder / "began").exists)
        cluster.out(f"scancel {job}")
        cluster.await_state(job, "CANCELLED")
        self.assertIn("left as it was", cluster.read("log"))
        self.assertEqual(cluster.out(saved), "a b /app first")

        cluster.out(f"chmod 600 out/saved.sqsh; ln -s out/saved.sqsh 7.sqsh; sbatch -W -a 7 -o log {image} --container-save=%a.sqsh --wrap 'echo third >/mark'")
        self.assertEqual(cluster.out(f"{saved}; stat -c %a out/saved.sqsh"), "a b /app third\n600")

        self.assertIn("cannot save the container", cluster.refusal(f"srun {save} {WORK} mv out moved"))
        cluster.await_state(cluster.submit(f"-o log {image} --container-save=moved/b.sqsh {WORK} --wrap 'mv moved gone'"), "FAILED")


class OnHosts(ContainerCase):
    @in_lab()
    def test_a_task_keeps_its_user_terminal_and_status_and_may_seem_to_be_root(self, lab):
        srun = f"as-user user1 srun -w n2 --container-image={folder_image(lab.folder / 'image')}"
        self.assertEqual(lab.out(f"{srun} sh -c 'echo $(id -un) $(hostname) $(ls -d ~) $(grep CapEff /proc/self/status)'"),
                         f"user1 n2 {lab.env['LAB_DIR']}/home/user1 CapEff: {'0' * 16}")
        self.assertEqual(lab.run(f"{srun} sh -c 'exit 7'").returncode, 7)
        self.assertRegex(lab.out(f"script -qec \"{srun} --pty sh -c 'tty; sinfo -h -n n2 -o %N'\" /dev/null"), r"/dev/pts/\d+\s+n2$")
        self.assertEqual(lab.out(f"{srun} --container-remap-root {WORK} sh -c 'touch made && chown 5:5 made && id -un'; stat -c %U made"),
                         "root\nuser1")
        lab.out("mkdir -p image/etc/apt/apt.conf.d")
        self.assertIn("Sandbox::User", lab.out(f"{srun} --container-remap-root sh -c 'cat /etc/apt/apt.conf.d/*'"))
        lab.out("as-user user1 sh -c 'ln -s $PWD/image ~/link'")
        lab.out(f"{srun} --container-mounts=$LAB_DIR/home/user1/link sh -c 'test -x ~/link/bin/sh'; test -L $LAB_DIR/home/user1/link")
        self.assertEqual(lab.out(f"{srun} --container-remap-root /.muster/bin/squeue --me -h -t R -o %U"), lab.out("id -u user1"))
        lab.out("mkdir -p data/inner; on n2 mount -t tmpfs inner $PWD/data/inner")
        self.assertIn("Read-only file system", lab.refusal(f"{srun} --container-mounts=./data:/data:ro touch /data/inner/new"))

    @needs("mksquashfs")
    @in_lab("--nodes 1")
    def test_a_trial_without_root_removes_read_only_folders_of_its_images(self, lab):
        folder_image(lab.folder / "image")
        lab.out("chmod 555 image/bin; mksquashfs image app.sqsh -quiet")
        socket = lab.out("as-user user1 muster up -N1 -- sh -c 'srun --container-image=app.sqsh true && echo $MUSTER_SOCKET'")
        self.assertFalse(Path(socket).parents[1].exists())

    @needs("mksquashfs")
    @in_lab()
    def test_a_pull_that_would_fill_the_disk_fails_alone(self, lab):
        folder_image(lab.folder / "image")
        lab.out("mksquashfs image small.sqsh -quiet; head -c 19M /dev/zero >image/large; mksquashfs image large.sqsh -quiet")
        lab.out("mkdir $LAB_DIR/spool/n1/containers; on n1 mount -t tmpfs -o size=22M,mode=711 cache $LAB_DIR/spool/n1/containers")
        self.assertIn("there is no room in", lab.refusal("as-user user1 srun -w n1 --container-image=large.sqsh true"))
        lab.out("as-user user1 srun -w n1 --container-image=small.sqsh true")
        until(lambda: lab.node_states()["n1"], "idle")

        # What a user has not used for long gives way to the others.
        layers = "on n1 sh -c 'find $LAB_DIR/spool/n1/containers -path \"*/layers/*\" -prune {}'"
        lab.out(layers.format("-exec touch -d 2020-01-01 {} +"))
        self.assertEqual(len(lab.out(layers.format("-print")).split()), 1)
        lab.out("on n1 fallocate -l 19M $LAB_DIR/spool/n1/containers/filler; daemon kill n1; daemon start n1")
        until(lambda: lab.out(layers.format("-print")), "")
