//! Providers that run a program: the shipped ones, Slurm's, and some that misbehave.

use std::net::UdpSocket;
use std::sync::atomic::Ordering;

use muster_providers::Error;

use crate::{Site, contract, request, shipped};

#[tokio::test]
async fn the_example() {
    let site = Site::new();
    let agent = site.script("agent", "exec sleep 120");
    site.script("provider", &format!("MUSTERD={agent:?} exec {:?} \"$@\"", shipped("example")));
    contract(|| site.provider("kind = 'command', program = '@/provider', args = ['@/machines', '3']"), true).await;
}

fn power(args: &str) -> String {
    format!("kind = 'command', program = {:?}, args = ['--hosts=@/hosts', '--state=@/state', {args}]", shipped("power"))
}

#[tokio::test]
async fn ipmi() {
    let site = Site::new();
    std::fs::write(site.path("hosts"), "n-1 bmc1\r\nn-2 bmc2 # rack 2\nn-3 bmc3\nn-4 dead\n").unwrap();
    let stand_in = r#"cd "$(dirname "$0")"; [ "$4" != dead ] || exit 1
        case ${11} in status) echo "Chassis Power is $(cat "$4")" ;; on) echo on >"$4" ;; *) echo off >"$4" ;; esac"#;
    site.script("ipmitool", stand_in);
    contract(|| site.provider(&power("'--method=ipmi', '--ipmitool=@/ipmitool'")), true).await;
    assert_eq!(["bmc1", "bmc2", "bmc3"].map(|bmc| site.read(bmc)), ["off\n"; 3]);

    // Another controller's host has no notes of what this one switches on.
    let start = || site.provider(&power("'--method=ipmi', '--ipmitool=@/ipmitool'"));
    let launched = crate::sorted(start().launch(&request("by-another", &[1, 2], 2)).await.unwrap());
    std::fs::remove_dir_all(site.path("state")).unwrap();
    let successor = start();
    successor.inherit(launched.clone());
    successor.release(&launched[..1]).await.unwrap();
    assert_eq!(successor.list().await.unwrap(), launched[1..]);
    assert_eq!(["bmc1", "bmc2"].map(|bmc| site.read(bmc)), ["off\n", "on\n"]);
}

#[tokio::test]
async fn wake_on_lan() {
    let site = Site::new();
    let wire = UdpSocket::bind("127.0.0.1:0").unwrap();
    let hosts: String = (1..=3).map(|number| format!("n-{number} 02:00:00:00:00:07\n")).collect();
    std::fs::write(site.path("hosts"), hosts).unwrap();
    let port = wire.local_addr().unwrap().port();
    let args = format!("'--method=wake', '--broadcast=127.0.0.1', '--port={port}', '--off-command=touch @/{{}}.off'");
    contract(|| site.provider(&power(&args)), true).await;
    let mut packet = [0; 200];
    let length = wire.recv(&mut packet).unwrap();
    assert_eq!(packet[..length], [vec![0xff; 6], [2, 0, 0, 0, 0, 7].repeat(16)].concat());
    assert!(site.path("n-3.off").exists());
}

#[tokio::test]
async fn slurm_power() {
    let site = Site::new();
    for name in ["resume", "suspend"] {
        site.script(
            name,
            &format!("echo {name} \"$@\" >>{:?}; [ \"$1\" != n-9 ] || [ {name} = suspend ]", site.path("calls")),
        );
    }
    let start = || site.provider("kind = 'slurm-power', resume = '@/resume', suspend = '@/suspend'");
    contract(start, false).await;
    assert!(matches!(start().launch(&request("e", &[9], 1)).await, Err(Error::Failed(_))));
    assert_eq!(
        site.read("calls"),
        "resume n-[1-2]\nsuspend n-1\nresume n-1\nsuspend n-[2,1]\nresume n-9\nsuspend n-9\n"
    );
}

#[tokio::test]
async fn slurm_power_goes_on_from_a_ledger_of_format_1_and_resumes_nothing_that_it_cannot_note() {
    let site = Site::new();
    site.script("program", &format!("echo \"$@\" >>{:?}", site.path("calls")));
    let ledger = r#"{"instances":[{"node":"n-1","id":"n-1/a","token":"a","interrupted":false}],"tokens":["a"]}"#;
    site.1.ledgers.lock().unwrap().insert("slurm-power/n".into(), ledger.into());
    let provider = site.provider("kind = 'slurm-power', resume = '@/program', suspend = '@/program'");
    let listed = provider.list().await.unwrap();
    assert_eq!(crate::names(&listed), ["n-1"]);
    assert_eq!(provider.launch(&request("a", &[1], 1)).await.unwrap(), listed);
    site.1.refuses_writes.store(true, Ordering::Relaxed);
    assert!(matches!(provider.launch(&request("b", &[2], 1)).await, Err(Error::Unknown(_))));
    assert_eq!(site.read("calls"), "");
}

#[tokio::test]
async fn a_program_that_misbehaves_is_quoted() {
    for (body, timeout, expected) in [
        ("echo 'quota \x1b[0m reached' >&2; exit 3", "1m", "Failed: exited with status 3: quota  [0m reached"),
        ("echo sold out >&2; exit 75", "1m", "Shortfall: no capacity: sold out"),
        ("sleep 120", "100ms", "Unknown: did not finish within 0.1 s"),
        ("kill -9 $$", "1m", "Unknown: killed by signal 9"),
        ("echo Starting...", "1m", "Unknown: it starts \\\"Starting..."),
        (r#"echo '{"instances": [{"node": "x", "id": "1"}]}'"#, "1m", "Unknown: gave x, which was not asked for"),
        (r#"echo '{"instances": [{"node": "n-1", "id": "1"}]}'"#, "1m", "Shortfall: 2 needed, 1 to be had"),
    ] {
        let site = Site::new();
        site.script("provider", &format!("echo $1 >>{:?}; {body}", site.path("calls")));
        let provider = site.provider(&format!("kind = 'command', program = '@/provider', timeout = '{timeout}'"));
        let error = format!("{:?}", provider.launch(&request("a", &[1, 2], 2)).await.unwrap_err());
        let (kind, text) = expected.split_once(": ").unwrap();
        assert!(error.starts_with(kind) && error.contains(text), "{body}: {error}");
        assert_eq!(site.read("calls").contains("release"), text.contains("1 to be had"));
    }
}
