"""Images come from registries as the public ones serve them, and the cache stays whole whatever goes wrong."""

import base64
import json
import os
import random
import signal
import subprocess
import tarfile

from frame import needs, processes_with, until
from registry import NATIVE, ContainerCase, base_layer, cached, digest_of, layer


def noise(mib, seed=0):
    return random.Random(seed).randbytes(mib << 20)


class Pulling(ContainerCase):
    def test_a_private_image_takes_a_token_and_its_storage_gets_no_credentials(self):
        cluster, registry, storage = self.cluster(), self.registry("sesame"), self.registry()
        registry.storage = storage
        data = layer({"mark": "private"})
        image = registry.push("app", data)
        self.assertIn("machine 127.0.0.1 login NAME password PASSWORD", cluster.refusal(f"srun {image} true"))
        cluster.write("enroot/.credentials", "machine 127.0.0.1 login alice password wrong-word\n")
        job = cluster.submit(f"-o out {image} --wrap true")
        cluster.await_state(job, "FAILED")
        for told in [cluster.read("out"), cluster.out(f"muster why {job}")]:
            self.assertIn("check the password of alice", told)
            self.assertNotIn("wrong-word", told)

        cluster.write("enroot/.credentials", "\ufeff# mine\r\nMachine 127.0.0.1  login alice password sesame \r\n")
        storage.mishaps[digest_of(data)] = [403]
        self.assertNotIn("secret-word", cluster.refusal(f"srun {image} true"))
        self.assertEqual(cluster.out(f"srun {image} cat /mark"), "private")
        self.assertEqual({headers["Authorization"] for _, _, headers in storage.requests}, {None})

        os.remove(cluster.folder / "enroot/.credentials")
        auth = base64.b64encode(b"alice:sesame").decode()
        cluster.write("docker/config.json", json.dumps({"auths": {registry.address: {"auth": auth}}}))
        self.assertEqual(cluster.out(f"srun {image} cat /mark"), "private")
        self.assertEqual(cluster.node_states(), {"n1": "idle"})

    def test_a_pull_outlasts_a_busy_registry_broken_connections_and_an_expired_token(self):
        cluster, registry = self.cluster(), self.registry()
        content = noise(3)
        data = layer({"data": content})
        registry.mishaps[digest_of(data)] = [429, 503, "drop", "forget tokens", "ignore range"]
        said = cluster.out(f"srun {registry.push('app', data)} sha256sum /data")
        self.assertEqual(f"sha256:{said.split()[0]}", digest_of(content))
        ranges = [headers["Range"] for _, path, headers in registry.requests if digest_of(data) in path]
        self.assertEqual(ranges[2:4], ["bytes=0-", f"bytes={len(data) // 2}-"])

    def test_a_bad_image_fails_its_job_and_leaves_nothing(self):
        cluster, registry = self.cluster('[containers]\nmax_image_size = "8M"\nmax_image_files = 1000'), self.registry()
        swapped, other = layer({"a": "one"}), layer({"a": "two"})
        images = {
            "has another digest": registry.push("swapped", swapped),
            "cannot be unpacked": registry.push("garbled", b"not gzip at all"),
            "more than 8M, the limit of containers.max_image_size": registry.push("bomb", layer({"zeros": bytes(9 << 20)})),
            "more than 1000 files": registry.push("many", layer({str(number): "" for number in range(1000)})),
            "it is for linux/s390x": registry.push("foreign", architecture="s390x"),
            "not found at": f"--container-image={registry.address}/absent:v1",
        }
        registry.blobs[digest_of(swapped)] = other.ljust(len(swapped), b"\0")
        for cause, image in images.items():
            self.assertIn(cause, cluster.refusal(f"srun {image} true"))
        self.assertLessEqual({path.name for path in cached(cluster, "layers")}, {digest_of(base_layer())[7:]})
        self.assertEqual((cached(cluster, "scratch"), cluster.node_states()), ([], {"n1": "idle"}))

    def test_a_layer_reaches_nothing_outside_its_image(self):
        cluster, registry = self.cluster(), self.registry()
        outside = cluster.write("outside/file", "intact").parent
        up = "../" * 30 + str(outside)[1:]
        door = (tarfile.SYMTYPE, str(outside))
        for number, files in enumerate([
            {f"{up}/file": "spoilt"}, {"door": door, "door/file": "spoilt"}, {"door": door, "door/.wh.file": ""},
            {"twin": (tarfile.LNKTYPE, f"{up}/file"), "./twin": "spoilt"}, {"etc/group": (tarfile.SYMTYPE, f"{outside}/file")},
        ]):
            data = layer(files)
            cluster.run(f"srun {registry.push(f'bad{number}', data)} true")
            self.assertEqual((registry.count(digest_of(data)), cluster.out("grep -r . outside")), (1, "outside/file:intact"))

    def test_upper_layers_delete_and_replace(self):
        cluster, registry = self.cluster(), self.registry()
        first = layer({f"d/{name}": "old" for name in ["kept", "gone", "again/old", "emptied/old"]})
        second = layer({"d/.wh.gone": "", "d/.wh.again": "", "d/again/new": "", "d/emptied/new": "", "d/emptied/.wh..wh..opq": ""})
        empty = layer({})
        image = registry.push("app", first, empty, second, empty)
        self.assertEqual(cluster.out(f"srun {image} find /d -type f | sort").split(), ["/d/again/new", "/d/emptied/new", "/d/kept"])

    def test_a_node_takes_its_own_architecture_from_an_index(self):
        cluster, registry = self.cluster(), self.registry()
        choices = [registry.describe([base_layer(), layer({"arch": name})], name) for name in ["s390x", NATIVE]]
        registry.tags["app"] = registry.put(json.dumps({"schemaVersion": 2, "manifests": choices}).encode(), "")["digest"]
        self.assertEqual(cluster.out(f"srun --container-image={registry.address}/app:v1 cat /arch"), NATIVE)

    def test_the_sites_mirror_comes_first_and_its_proxy_is_used(self):
        origin, mirror = self.registry("sesame"), self.registry()
        cluster = self.cluster(f'[containers]\nmirrors = {{ "{origin.address}" = "http://{mirror.address}/hub" }}')
        auth = base64.b64encode(b"alice:sesame").decode()
        cluster.write("docker/config.json", json.dumps({"auths": {origin.address: {"auth": auth}}}))
        mirror.push("hub/app", layer({"mark": "mirror"}))
        self.assertEqual(cluster.out(f"srun {origin.push('app', layer({'mark': 'origin'}))} cat /mark"), "mirror")
        self.assertEqual(origin.requests, [])
        self.assertEqual(cluster.out(f"srun {origin.push('rare', layer({'mark': 'origin'}))} cat /mark"), "origin")
        self.assertNotIn(f"Basic {auth}", [headers["Authorization"] for _, _, headers in mirror.requests])

        # The stand-in answers for any host, and so serves as a proxy.
        proxy = self.registry()
        proxy.push("app", layer({"mark": "proxy"}))
        closed = "--container-image=127.0.0.1:1/app:v1"
        self.assertEqual(cluster.out(f"HTTP_PROXY=http://{proxy.address} srun {closed} cat /mark"), "proxy")
        cluster.reconfigure(lambda text: text.replace("[containers]\n", f'[containers]\nproxy = "http://{proxy.address}"\n'))
        until(lambda: cluster.run(f"srun {closed} cat /mark").stdout, "proxy")


class OneDigest(ContainerCase):
    def test_a_tag_is_resolved_once_for_all_nodes_steps_and_attempts_of_a_job(self):
        cluster, registry = self.cluster(nodes="n[1-3]"), self.registry()
        image = registry.push("app", layer({"mark": "first\n"}))
        first = registry.tags["app"]
        cluster.write("job.sh", f"#!/bin/sh\nsrun {image} cat /mark\nuntil [ -e go ]; do sleep 0.1; done\nsrun {image} cat /mark\n")
        job = cluster.submit("-N3 -o out --open-mode=append job.sh")
        until(lambda: cluster.read("out"), "first\n" * 3)
        registry.push("app", layer({"mark": "second\n"}))
        cluster.kill_controller()
        cluster.write("go", "")
        cluster.await_state(job, "COMPLETED")
        cluster.out(f"scontrol requeue {job}")
        until(lambda: cluster.read("out"), "first\n" * 12)
        self.assertEqual(registry.count("/manifests/v1"), 1)
        on_record = f"{registry.address}/app:v1@{first}"
        self.assertEqual(cluster.out(f"sacct -nPXD -j {job} -o Container").split(), [on_record] * 2)
        self.assertIn(f"Container={on_record}", cluster.out(f"scontrol show job {job}"))
        self.assertEqual(cluster.out(f"srun {image} cat /mark"), "second")

    def test_an_arrays_tasks_run_one_image(self):
        cluster, registry = self.cluster(), self.registry()
        image = registry.push("app", layer({"mark": "first"}))
        job = cluster.submit(f"-H -a 1-2 -o %a.out {image} --wrap 'cat /mark'")
        cluster.out(f"scontrol release {job}_1")
        until(lambda: cluster.read("1.out"), "first")
        registry.push("app", layer({"mark": "second"}))
        cluster.out(f"scontrol release {job}_2")
        self.assertEqual(until(lambda: cluster.read("2.out")), "first")


class Caching(ContainerCase):
    def test_steps_and_images_share_each_download(self):
        cluster, registry = self.cluster(), self.registry()
        common = layer({"common": noise(2)})
        images = [registry.push(name, common, layer({"mark": name})) for name in "ab"]
        cluster.out("".join(f"srun -n2 -O {image} test -s /common & pids=\"$pids $!\"; " for image in images * 2)
                    + "for pid in $pids; do wait $pid || exit; done")
        self.assertEqual(registry.count(digest_of(common)), 1)

    def test_eviction_takes_neither_a_running_image_nor_a_named_containers(self):
        cluster, registry = self.cluster('[containers]\ncache_size = "14M"'), self.registry()
        layers = {name: layer({"data": noise(3, seed)}) for seed, name in enumerate(["running", "named", "old", "new"])}
        images = {name: registry.push(name, data) for name, data in layers.items()}
        script = "touch /proj/began; until [ -e /proj/go ]; do sleep 0.1; done; wc -c </data"
        job = cluster.submit(f"-o out {images['running']} --container-mounts=.:/proj --wrap '{script}'")
        until((cluster.folder / "began").exists)
        cluster.out(f"srun {images['named']} --container-name=mine true; srun {images['old']} true; srun {images['new']} true")
        present = {path.name for path in cached(cluster, "layers")}
        self.assertEqual([name for name, data in layers.items() if digest_of(data)[7:] in present], ["running", "named", "new"])
        cluster.write("go", "")
        cluster.await_state(job, "COMPLETED")
        self.assertEqual([cluster.read("out").strip(), cluster.out("srun --container-name=mine stat -c %s /data")], [str(3 << 20)] * 2)

    def hanging_pull(self, cluster, registry, options=""):
        data = layer({"data": noise(2)})
        registry.mishaps[digest_of(data)] = ["hang"]
        image = registry.push("app", data)
        job = cluster.submit(f"-o out {image} {options} --wrap true")
        until(lambda: [path for path in cached(cluster, "scratch") if (path / "root/data").exists()])
        return image, job

    def test_a_cancelled_pull_ends_at_once_and_tidies_up(self):
        cluster, registry = self.cluster('[jobs]\nkill_wait = "1h"'), self.registry()
        _, job = self.hanging_pull(cluster, registry, "--container-name=mine")
        cluster.out(f"scancel {job}")
        cluster.await_state(job, "CANCELLED")
        self.assertEqual([cached(cluster, kind) for kind in ["scratch", "named"]], [[], []])

    def test_a_killed_pull_is_done_again(self):
        cluster, registry = self.cluster(), self.registry()
        image, job = self.hanging_pull(cluster, registry)
        for pid in set(processes_with(str(cluster.folder))) & set(processes_with("--keep-container")):
            os.kill(pid, signal.SIGKILL)
        cluster.await_state(job, "FAILED")
        self.assertIn("has been killed", cluster.read("out"))
        self.assertEqual(cached(cluster, "scratch"), [])
        self.assertEqual(cluster.out(f"srun {image} stat -c %s /data"), str(2 << 20))

    @needs("script")
    def test_a_long_pull_shows_on_a_terminal_and_nowhere_else(self):
        cluster, registry = self.cluster(), self.registry()
        said = []
        for seed, form in enumerate(["{} 2>&1", "script -qec '{}' /dev/null"]):
            data = layer({"data": noise(1, seed)})
            registry.mishaps[digest_of(data)] = [503, 503]
            line = form.format(f"srun {registry.push('app', data)} true")
            said.append(subprocess.check_output(["bash", "-c", line], env=cluster.env, cwd=cluster.folder, text=True, stdin=subprocess.DEVNULL))
        self.assertEqual(said[0], "")
        self.assertRegex(said[1], r"pulling \S+/app:v1: \d+% of 2 MiB\s+muster-step: pulled")
