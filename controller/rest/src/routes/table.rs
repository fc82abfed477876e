//! Every route. The OpenAPI document is made of this table, and the test of authority wants a row for each line of that.

use std::sync::LazyLock;

use hyper::Method;

use super::{
    LISTING, Route, UPDATE_TIME, accounts, associations, controllers, history, job_control, nodes, partitions, qos,
    queue, reservations, submit, users,
};

macro_rules! routes {
    ($($method:ident $path:literal $operation:literal $summary:literal => $handler:path $(: $($more:ident($value:expr))+)?;)*) => {
        vec![$(Route::new((Method::$method, $path), $operation, $summary, $handler)$($(.$more($value))+)?,)*]
    };
}

/// A path ends in `/` where it does in Slurm's document.
pub static ROUTES: LazyLock<Vec<Route>> = LazyLock::new(|| {
    routes! {
        GET "slurm/ping/" "get_ping" "Which controllers answer" => controllers::ping;
        GET "slurm/diag/" "get_diag" "Counts of jobs and scheduling passes" => controllers::diagnose;
        GET "slurm/conf" "get_conf" "The settings in force" => controllers::settings: since(45);
        GET "slurm/reconfigure/" "get_reconfigure" "Reload the configuration" => controllers::reconfigure;
        GET "slurm/licenses/" "get_licenses" "List licences" => nodes::licenses;
        GET "slurm/shares" "get_shares" "List fair shares" => accounts::shares: query(accounts::SHARES);

        POST "slurm/job/submit" "post_job_submit" "Submit a batch job" => submit::submit: body(submit::BODY);
        GET "slurm/jobs/" "get_jobs" "List the jobs in the queue" => queue::jobs: query(LISTING);
        GET "slurm/jobs/state/" "get_jobs_state" "List the states of jobs" => queue::states: query(queue::STATES);
        GET "slurm/job/{job_id}" "get_job" "Show a job in the queue" => queue::job: query(LISTING);
        POST "slurm/job/{job_id}" "post_job" "Change a job" => job_control::update: body(job_control::UPDATE);
        DELETE "slurm/job/{job_id}" "delete_job" "Cancel or signal a job" => job_control::kill: query(&[job_control::SIGNAL]);
        DELETE "slurm/jobs/" "delete_jobs" "Cancel or signal jobs" => job_control::kill_many: body(job_control::KILL_MANY);
        GET "slurm/job/{job_id}/requeue" "get_job_requeue" "Queue a job again"
            => job_control::requeue: since(45) query(job_control::REQUEUE);
        POST "slurm/jobs/requeue" "post_jobs_requeue" "Queue jobs again"
            => job_control::requeue_many: since(45) body(job_control::REQUEUE_MANY);

        GET "slurm/nodes/" "get_nodes" "List nodes" => nodes::list: query(LISTING);
        POST "slurm/nodes/" "post_nodes" "Change nodes" => nodes::update_many: body(nodes::UPDATE_MANY);
        GET "slurm/node/{node_name}" "get_node" "Show a node" => nodes::show: query(LISTING);
        POST "slurm/node/{node_name}" "post_node" "Change a node" => nodes::update: body(&[nodes::UPDATE]);
        DELETE "slurm/node/{node_name}" "delete_node" "Remove a node that has joined" => nodes::delete;

        GET "slurm/partitions/" "get_partitions" "List partitions" => partitions::list: query(LISTING);
        POST "slurm/partitions/" "post_partitions" "Make or change partitions" => partitions::put: since(45) body(partitions::PUT);
        GET "slurm/partition/{partition_name}" "get_partition" "Show a partition" => partitions::show: query(LISTING);
        DELETE "slurm/partition/{partition_name}" "delete_partition" "Remove a partition" => partitions::delete: since(45);

        GET "slurm/reservations/" "get_reservations" "List reservations" => reservations::list: query(&[&[UPDATE_TIME]]);
        POST "slurm/reservations/" "post_reservations" "Make or change reservations"
            => reservations::put_many: since(43) body(reservations::PUT_MANY);
        POST "slurm/reservation" "post_reservation" "Make or change a reservation" => reservations::put: since(43) body(reservations::PUT);
        GET "slurm/reservation/{reservation_name}" "get_reservation" "Show a reservation" => reservations::show: query(&[&[UPDATE_TIME]]);
        DELETE "slurm/reservation/{reservation_name}" "delete_reservation" "Remove a reservation" => reservations::delete;

        GET "slurmdb/ping/" "get_ping" "Which controllers answer" => controllers::ping_accounting;
        GET "slurmdb/clusters/" "get_clusters" "List the one cluster" => controllers::clusters;
        GET "slurmdb/cluster/{cluster_name}" "get_cluster" "Show the cluster" => controllers::cluster;
        GET "slurmdb/tres/" "get_tres" "List trackable resources" => nodes::tres;
        GET "slurmdb/jobs/" "get_jobs" "List past and present jobs" => history::jobs: query(history::QUERY);
        GET "slurmdb/job/{job_id}" "get_job" "Show a past or present job" => history::job;

        GET "slurmdb/accounts/" "get_accounts" "List accounts" => accounts::list: query(accounts::LIST);
        POST "slurmdb/accounts/" "post_accounts" "Add or change accounts" => accounts::put: body(accounts::PUT);
        POST "slurmdb/accounts_association/" "post_accounts_association" "Add accounts" => accounts::add: body(accounts::ADD);
        GET "slurmdb/account/{account_name}" "get_account" "Show an account" => accounts::show: query(accounts::SHOW);
        DELETE "slurmdb/account/{account_name}" "delete_account" "Remove an account, and all below it" => accounts::delete;

        GET "slurmdb/users/" "get_users" "List users" => users::list: query(users::LIST);
        POST "slurmdb/users/" "post_users" "Add or change users" => users::put: body(users::PUT);
        POST "slurmdb/users_association/" "post_users_association" "Add users to accounts" => users::add: body(users::ADD);
        GET "slurmdb/user/{name}" "get_user" "Show a user" => users::show: query(&[users::DETAILS]);
        DELETE "slurmdb/user/{name}" "delete_user" "Remove a user" => users::delete;

        GET "slurmdb/associations/" "get_associations" "List associations" => associations::list: query(associations::QUERY);
        POST "slurmdb/associations/" "post_associations" "Add or change associations" => associations::put: body(associations::PUT);
        DELETE "slurmdb/associations/" "delete_associations" "Remove associations" => associations::delete_many: query(associations::QUERY);
        GET "slurmdb/association/" "get_association" "Show an association" => associations::show: query(associations::QUERY);
        DELETE "slurmdb/association/" "delete_association" "Remove an association" => associations::delete: query(associations::QUERY);

        GET "slurmdb/qos/" "get_qos" "List QOS" => qos::list: query(qos::LIST);
        POST "slurmdb/qos/" "post_qos" "Add or change QOS" => qos::put: body(qos::PUT);
        GET "slurmdb/qos/{qos}" "get_single_qos" "Show a QOS" => qos::show;
        DELETE "slurmdb/qos/{qos}" "delete_single_qos" "Remove a QOS" => qos::delete;
    }
});
