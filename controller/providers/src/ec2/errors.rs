//! Which of EC2's errors mean "no capacity", which "wrong", and which "it may have happened".

use aws_sdk_ec2::config::http::HttpResponse;
use aws_sdk_ec2::error::{ProvideErrorMetadata, SdkError};

use crate::Error;

const SHORTFALLS: &[&str] = &[
    "InstanceLimitExceeded",
    "InsufficientCapacity",
    "InsufficientCapacityOnHost",
    "InsufficientFreeAddressesInSubnet",
    "InsufficientHostCapacity",
    "InsufficientInstanceCapacity",
    "InsufficientReservedInstanceCapacity",
    "MaxSpotInstanceCountExceeded",
    "ReservationCapacityExceeded",
    "SpotMaxPriceTooLow",
    "UnfulfillableCapacity",
    "Unsupported",
    "VcpuLimitExceeded",
];

pub fn sort<E: ProvideErrorMetadata + std::error::Error + 'static>(error: &SdkError<E, HttpResponse>) -> Error {
    let Some(code) = error.code() else {
        let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
        return Error::Unknown(format!("EC2: {}", causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")));
    };
    let text = format!("EC2: {code}: {}", error.message().unwrap_or_default().replace(char::is_control, " "));
    let server_fault = error.raw_response().is_some_and(|response| response.status().is_server_error());
    match code {
        _ if SHORTFALLS.contains(&code) => Error::Shortfall(text),
        "RequestLimitExceeded" => Error::Failed(text),
        _ if server_fault => Error::Unknown(text),
        _ => Error::Failed(text),
    }
}
