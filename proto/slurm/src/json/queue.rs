//! A job and a step as `squeue` and `scontrol show` give them.

use super::{ExitCode, Flags, Number};

objects! {
    Job {
        account: String, accrue_time: Number, allocating_node: String, array_job_id: Number, array_max_tasks: Number,
        array_task_id: Number, array_task_string: String, batch_flag: bool, batch_host: String, cluster: String,
        command: String, comment: String, contiguous: bool, cores_per_socket: Number, cpus: Number,
        cpus_per_task: Number, cpus_per_tres: String, current_working_directory: String, deadline: Number,
        dependency: String, derived_exit_code: ExitCode, eligible_time: Number, end_time: Number,
        excluded_nodes: String, exit_code: ExitCode, failed_node: String, features: String, flags: Flags,
        gres_detail: Vec<String>, group_id: u32, group_name: String, het_job_id: Number, het_job_id_set: String,
        het_job_offset: Number, hold: bool, job_id: u32, job_resources: Resources, job_state: Flags, licenses: String,
        mail_type: Vec<String>, mail_user: String, max_nodes: Number, maximum_switch_wait_time: u64,
        memory_per_cpu: Number, memory_per_node: Number, memory_per_tres: String, minimum_cpus_per_node: Number,
        minimum_tmp_disk_per_node: Number, name: String, nice: i32, node_count: Number, nodes: String,
        partition: String, prefer: String, priority: Number, qos: String, requeue: bool, required_nodes: String,
        required_switches: u32, restart_cnt: u32, resv_name: String, scheduled_nodes: String, segment_size: u32,
        shared: Flags, sockets_per_node: Number, standard_error: String, standard_input: String,
        standard_output: String, start_time: Number, state_description: String, state_reason: String,
        stderr_expanded: String, stdin_expanded: String, stdout_expanded: String, submit_line: String,
        submit_time: Number, suspend_time: Number, tasks: Number, tasks_per_node: Number, tasks_per_socket: Number,
        time_limit: Number, time_minimum: Number, tres_alloc_str: String, tres_per_job: String, tres_per_node: String,
        tres_per_task: String, tres_req_str: String, user_id: u32, user_name: String, wckey: String,
    }
    /// An empty object until the job has nodes.
    Resources { #[serde(flatten)] run: Option<Run> }
    Run { cpus: u64, threads_per_core: Number, nodes: Nodes }
    Nodes { count: usize, list: String, allocation: Vec<NodeShare> }
    NodeShare { index: usize, name: String, cpus: Cpus, memory: Memory }
    Cpus { count: usize, used: usize }
    Memory { allocated: u64, used: u64 }

    Step {
        id: String, name: String, nodes: String, number_cpus: u64, number_tasks: u32, partition: String,
        start_time: Number, state: Flags, submit_line: String, time_limit: Number, user_id: u32, user_name: String,
    }
}
