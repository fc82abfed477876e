//! The certificate authorities that a pull trusts: a bundle, and folders with a file for each.
//!
//! Reading the folders takes as long as the rest of a container's start, and the bundle mostly has the same. The library
//! reads whatever OpenSSL's variables name for every client that it makes, so the keeper leaves only the bundle in those.
#![allow(unsafe_code)]

use std::env;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use oci_client::client::{Certificate, CertificateEncoding};
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::job_variables;

pub const BUNDLE_VARIABLE: &str = "SSL_CERT_FILE";
const FOLDERS_VARIABLE: &str = "SSL_CERT_DIR";

static FOLDERS: OnceLock<Vec<PathBuf>> = OnceLock::new();

/// # Safety
/// The process must have one thread.
pub unsafe fn set_folders_aside() {
    let (bundle, folders) = match (job_variables::get(BUNDLE_VARIABLE), job_variables::get(FOLDERS_VARIABLE)) {
        (None, None) => {
            let of_node = openssl_probe::probe();
            (of_node.cert_file, of_node.cert_dir)
        }
        (bundle, folders) => (bundle.map(PathBuf::from), folders.into_iter().flat_map(env::split_paths).collect()),
    };
    // The library makes no client that trusts nobody.
    let Some(bundle) = bundle.filter(|file| has_authority(file)) else { return };
    FOLDERS.get_or_init(|| folders);
    // SAFETY: no other thread reads the environment.
    unsafe {
        env::set_var(BUNDLE_VARIABLE, bundle);
        env::remove_var(FOLDERS_VARIABLE);
    }
}

/// To read a pipe or a device might never end.
fn has_authority(file: &Path) -> bool {
    file.is_file() && CertificateDer::from_pem_file(file).is_ok_and(|first| is_authority(&first))
}

fn is_authority(certificate: &CertificateDer<'_>) -> bool {
    RootCertStore::empty().add(certificate.clone()).is_ok()
}

/// Those that were set aside. A file that is no authority's is passed over, as OpenSSL does.
pub fn in_folders() -> Vec<Certificate> {
    let folders = FOLDERS.get().into_iter().flatten();
    let all = folders.flat_map(|folder| rustls_native_certs::load_certs_from_paths(None, Some(folder)).certs);
    let usable = all.filter(is_authority);
    usable.map(|certificate| Certificate { encoding: CertificateEncoding::Der, data: certificate.to_vec() }).collect()
}
