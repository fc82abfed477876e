//! The `Control` service's table of calls. Each is admitted, and then handed to the module for its kind.

use muster_proto::pb::control_server::Control;
use muster_proto::pb::*;
use tonic::{Request, Response, Status};

use super::{Services, Streamed, admin, crontab, jobs, listing, reload, reports, site, steps, tokens};

macro_rules! calls {
    ($($name:ident($request:ty) -> $reply:ty = $module:ident;)*) => {
        #[tonic::async_trait]
        impl Control for Services {
            type WatchJobStream = Streamed<JobNews>;
            type ListJobsStream = Streamed<JobPage>;
            type ListHistoryStream = Streamed<JobPage>;
            type GetPrioritiesStream = Streamed<Priorities>;
            type GetAccountsStream = Streamed<Accounts>;
            type GetFairSharesStream = Streamed<FairShares>;
            type GetTalliesStream = Streamed<Tallies>;
            type GetUsageReportStream = Streamed<UsageReport>;
            type ListNodeEventsStream = Streamed<NodeEvents>;
            type ListProcessesStream = Streamed<NodeProcesses>;
            type BackupStream = Streamed<Chunk>;
            type WatchEventsStream = Streamed<ClusterEvent>;

            $(async fn $name(&self, request: Request<$request>) -> Result<Response<$reply>, Status> {
                let (call, request) = self.0.callers.admit(request).await?;
                let _timing = self.0.call_times.begin(stringify!($name), call.caller.user.uid);
                $module::$name(&self.0, call, request).await.map(Response::new)
            })*
        }
    };
}

calls! {
    submit(SubmitRequest) -> SubmitReply = jobs;
    watch_job(WatchJobRequest) -> Streamed<JobNews> = jobs;
    finish_job(FinishJobRequest) -> Empty = jobs;
    pin_image(PinImageRequest) -> PinImageReply = jobs;
    control_jobs(ControlJobsRequest) -> ControlJobsReply = jobs;
    get_script(JobSelector) -> Script = jobs;
    explain(JobSelector) -> Explanation = jobs;

    set_crontab(SetCrontabRequest) -> Warnings = crontab;
    get_crontab(GetCrontabRequest) -> Script = crontab;

    list_jobs(ListJobsRequest) -> Streamed<JobPage> = listing;
    list_history(ListHistoryRequest) -> Streamed<JobPage> = listing;
    watch_events(WatchEventsRequest) -> Streamed<ClusterEvent> = listing;
    ping(Empty) -> Pong = listing;
    get_settings(Empty) -> Settings = listing;
    get_statistics(Empty) -> Statistics = listing;
    get_priorities(JobFilter) -> Streamed<Priorities> = listing;

    get_cluster(ClusterFilter) -> Cluster = site;
    get_accounts(AccountsFilter) -> Streamed<Accounts> = site;
    get_fair_shares(Empty) -> Streamed<FairShares> = site;
    get_tallies(Empty) -> Streamed<Tallies> = site;
    reset_statistics(Empty) -> Empty = site;

    get_usage_report(UsageReportRequest) -> Streamed<UsageReport> = reports;
    list_node_events(NodeEventsRequest) -> Streamed<NodeEvents> = reports;

    get_allocation(JobSelector) -> Allocation = steps;
    create_step(CreateStepRequest) -> CreateStepReply = steps;
    stat_steps(JobSelector) -> StepStats = steps;
    list_processes(ListProcessesRequest) -> Streamed<NodeProcesses> = steps;
    locate_step(JobSelector) -> StepLocation = steps;
    start_copy(StartCopyRequest) -> StartCopyReply = steps;

    update_nodes(UpdateNodesRequest) -> Empty = admin;
    delete_nodes(Name) -> Empty = admin;
    list_hosts(Empty) -> Hosts = admin;
    revoke_hosts(Name) -> Warnings = admin;
    update_partition(UpdatePartitionRequest) -> Empty = admin;
    update_reservation(UpdateReservationRequest) -> Name = admin;
    update_license(UpdateLicenseRequest) -> Empty = admin;
    edit_accounts(EditAccountsRequest) -> Empty = admin;
    import_history(ImportHistoryRequest) -> ImportHistoryReply = admin;
    backup(Empty) -> Streamed<Chunk> = admin;

    issue_token(IssueTokenRequest) -> Token = tokens;
    revoke_tokens(Name) -> Name = tokens;
    check_token(CheckTokenRequest) -> Name = tokens;

    reconfigure(Empty) -> Empty = reload;
    take_over(Name) -> Empty = reload;
}
