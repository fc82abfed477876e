"""The controller keeps its store off the network."""

from pathlib import Path

from frame import Case, needs


class LocalDisk(Case):
    @needs("cc")
    def test_a_store_on_nfs_is_refused_before_anything_is_written(self):
        shell = self.shell()
        shell.out(f"cc -shared -fPIC -o preload.so {Path(__file__).with_name('statfs_nfs.c')}; mkdir nfs; muster keygen muster.key")
        for folder, options in [("nfs", ""), ("nfs/not/yet", ""), ("nfs", "--restore backup")]:
            shell.write("muster.toml", f'listen = "127.0.0.1"\nstate_dir = "{shell.folder}/{folder}"\nrun_dir = "{shell.folder}"\n')
            said = shell.refusal(f"LD_PRELOAD=$PWD/preload.so timeout 30 musterctld --conf muster.toml {options}")
            self.assertRegex(said, f"{folder} is on NFS.*set state_dir")
            self.assertEqual(shell.out("ls -A nfs"), "")
