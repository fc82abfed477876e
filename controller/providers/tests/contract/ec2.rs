//! The `ec2` provider against a stand-in on loopback. `make test-ec2` sets the made-up credentials.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use muster_providers::{Error, Provider};

use crate::{Site, contract, names, request};

struct StandIn {
    site: Site,
    process: Child,
    port: String,
}

impl StandIn {
    fn new() -> Self {
        assert_eq!(std::env::var("AWS_EC2_METADATA_DISABLED").as_deref(), Ok("true"), "run `make test-ec2`");
        let site = Site::new();
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/contract/ec2_stand_in.py");
        let mut process =
            Command::new("python3").arg(script).arg(site.path("")).stdout(Stdio::piped()).spawn().unwrap();
        let port = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { site, process, port }
    }

    fn provider(&self, keys: &str) -> Arc<dyn Provider> {
        let endpoint = format!("endpoint = 'http://127.0.0.1:{}', region = 'test-1'", self.port);
        self.site.provider(&format!("kind = 'ec2', launch_template = 'nodes', {endpoint}, {keys}"))
    }

    /// Switches on one of the stand-in's habits.
    fn act(&self, habit: &str) {
        std::fs::write(self.site.path(habit), "").unwrap();
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

#[tokio::test]
async fn keeps_the_contract_through_paged_replies() {
    let ec2 = StandIn::new();
    contract(|| ec2.provider("instance_types = ['c7g.large']"), true).await;
}

#[tokio::test]
async fn tries_the_next_type_and_sends_every_setting() {
    let ec2 = StandIn::new();
    let keys = "instance_types = ['sold.out', 'c7g.large'], subnet = 'subnet-1', placement_group = 'near', \
                capacity_reservation = 'cr-1', template_version = '3', tags = { team = 'a' }";
    assert_eq!(names(&ec2.provider(keys).launch(&request("a", &[2, 1], 2)).await.unwrap()), ["n-2", "n-1"]);
    let sent = ec2.site.read("launched");
    for part in [
        "InstanceType=c7g.large\n",
        "MinCount=2\n",
        "SubnetId=subnet-1\n",
        "Placement.GroupName=near\n",
        "LaunchTemplate.Version=3\n",
        "CapacityReservationTarget.CapacityReservationId=cr-1\n",
        "Key=team\n",
        "\nticket-2\nticket-1\nEND\n",
    ] {
        assert!(sent.contains(part), "{part} is not in {sent}");
    }
}

#[tokio::test]
async fn throttling_and_a_lost_reply_launch_once() {
    let ec2 = StandIn::new();
    ec2.act("throttle-once");
    ec2.act("lose-reply-once");
    let provider = ec2.provider("instance_types = ['c7g.large']");
    let launched = provider.launch(&request("a", &[1], 1)).await.unwrap();
    assert_eq!((provider.list().await.unwrap(), ec2.site.read("launched").matches("MinCount").count()), (launched, 1));
    assert!(!ec2.site.path("throttle-once").exists() && !ec2.site.path("lose-reply-once").exists());
}

#[tokio::test]
async fn a_new_instance_is_listed_before_ec2_admits_to_it() {
    let ec2 = StandIn::new();
    ec2.act("lag");
    let provider = ec2.provider("instance_types = ['c7g.large']");
    let launched = provider.launch(&request("a", &[1], 1)).await.unwrap();
    assert_eq!(provider.list().await.unwrap(), launched);
    assert!(matches!(provider.release(&launched).await, Err(Error::Unknown(_))));
}

#[tokio::test]
async fn a_spot_notice_marks_the_instance() {
    let ec2 = StandIn::new();
    let provider = ec2.provider("market = 'spot'");
    provider.launch(&request("a", &[1], 1)).await.unwrap();
    assert!(ec2.site.read("launched").contains("InstanceMarketOptions.MarketType=spot\n"));
    assert!(!provider.list().await.unwrap()[0].interrupted);
    ec2.act("notice");
    assert!(provider.list().await.unwrap()[0].interrupted);
}

#[tokio::test]
async fn a_refusal_is_quoted() {
    let ec2 = StandIn::new();
    let error = ec2.provider("instance_types = ['no.such', 'c7g.large']").launch(&request("a", &[1], 1)).await;
    assert_eq!(error, Err(Error::Failed("EC2: InvalidParameterValue: no such type".into())));
}
