"""submitit: a throttled map_array, a job on two nodes, a job that raises, and a cancelled one."""
import time

import submitit
from common import eventually, record, same, where


def square(x):
    began = time.time()
    time.sleep(1)
    return x * x, where(), (began, time.time())


def layout():
    env = submitit.JobEnvironment()
    return env.global_rank, env.local_rank, env.node, env.num_tasks, env.hostnames, where()[1]


executor = submitit.AutoExecutor("jobs")
same("the executor that submitit picks", "slurm", executor.cluster)
executor.update_parameters(timeout_min=10, mem_gb=0.5, slurm_array_parallelism=2)
array = executor.map_array(square, range(5))
broken = executor.submit(lambda: 1 / 0)
executor.update_parameters(nodes=2, tasks_per_node=2, gpus_per_node=1, slurm_partition="gpu")
wide = executor.submit(layout)
executor.update_parameters(slurm_additional_parameters={"begin": "now+1hour"})
waiting = executor.map_array(square, range(3))

results = [job.result() for job in array]
same("squares", [0, 1, 4, 9, 16], [r[0] for r in results])
same("different SLURM_JOB_IDs", 5, len({r[1][2] for r in results}))
spans = [r[2] for r in results]
same("at most two at once", True, all(sum(a <= t < b for a, b in spans) <= 2 for t, _ in spans))
for job, (_, (_, host, _), _) in zip(array, results):
    eventually(job.job_id, f"user1|COMPLETED|{host}", lambda job=job: record(job.job_id, "User,State,NodeList"))

hosts = ["n3", "n4"]
same("layout", [(r, r % 2, r // 2, 4, hosts, hosts[r // 2]) for r in range(4)], wide.results())
same("the error comes back", True, "ZeroDivisionError" in str(broken.exception()))


def states(jobs):
    jobs[0].get_info(mode="force")
    return [job.state.split(" ")[0] for job in jobs]


# submitit reads these from one sacct line, such as 9_[0-2%2].
eventually("states", ["FAILED"] + ["PENDING"] * 3, lambda: states([broken, *waiting]))
for job in waiting:
    job.cancel()
eventually("states after cancel", ["CANCELLED"] * 3, lambda: states(waiting))
