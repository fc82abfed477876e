//! libpmix's server interface, loaded at run time. The layouts and numbers are those of the PMIx standard's ABI.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::net::SocketAddr;
use std::ptr::{from_ref, null, null_mut};

use muster_proto::pb;
use muster_proto::pb::pmix_message::Message;
use muster_proto::step::layout;
use nix::unistd::{Gid, Uid};

use super::{SERVER_NAME, uplink};

type Status = c_int;
type Context = *mut c_void;

const SUCCESS: Status = 0;
const NOT_FOUND: Status = -46;
/// Done already: the callback will not be called.
const DONE: Status = -157;
/// Ranks from here up stand for groups of ranks.
const FIRST_SPECIAL_RANK: u32 = u32::MAX - 50;

#[repr(C)]
struct Process {
    name: [u8; 256],
    rank: u32,
}

/// `pmix_info_t`.
#[repr(C)]
struct Info {
    key: [u8; 512],
    flags: u32,
    value: Loaded,
}

/// `pmix_value_t`, which only the library looks into.
#[repr(C, align(8))]
struct Loaded([u8; 32]);

enum Value<'a> {
    Flag(bool),
    Text(&'a str),
    Short(u16),
    Number(u32),
    Rank(u32),
    Map(*const c_char),
    List(List),
}

/// `pmix_data_array_t`.
#[repr(C)]
struct List {
    kind: u16,
    length: usize,
    items: *const Info,
}

impl List {
    fn of(items: &[Info]) -> Self {
        Self { kind: 24, length: items.len(), items: items.as_ptr() }
    }
}

type Release = unsafe extern "C" fn(Context);
type DataCallback = unsafe extern "C" fn(Status, *const u8, usize, Context, Option<Release>, Context);
type FetchCallback = unsafe extern "C" fn(Status, *const u8, usize, Context);
type Generate = unsafe extern "C" fn(*const c_char, *mut *const c_char) -> Status;

/// How to answer a call that the library has made.
struct Reply(DataCallback, Context);

// SAFETY: the library lets any thread call its callbacks, and moves the work to its own.
unsafe impl Send for Reply {}

impl Reply {
    fn boxed(self) -> uplink::Reply {
        Box::new(move |status, data| self.give(status, data))
    }

    fn give(self, status: Status, data: Vec<u8>) {
        unsafe extern "C" fn release(data: Context) {
            // SAFETY: this is the box made below, and the library releases it once.
            drop(unsafe { Box::from_raw(data.cast::<Vec<u8>>()) });
        }
        let start = if data.is_empty() { null() } else { data.as_ptr() };
        let length = data.len();
        // SAFETY: the callback is called once, with its own context, and the data lives until it is released.
        unsafe { self.0(status, start, length, self.1, Some(release), Box::into_raw(Box::new(data)).cast()) }
    }
}

pub struct Library {
    name: String,
    load_value: unsafe extern "C" fn(*mut Loaded, *const c_void, u16),
    store: unsafe extern "C" fn(*const Process, *const c_char, *const Loaded) -> Status,
    register: unsafe extern "C" fn(*const u8, c_int, *mut Info, usize, Context, Context) -> Status,
    request_data: unsafe extern "C" fn(*const Process, FetchCallback, Context) -> Status,
    finalize: unsafe extern "C" fn() -> Status,
}

impl Library {
    /// Starts the server and registers the step. Returns the address at which it listens.
    pub fn start(setup: &pb::PmixSetup) -> Result<(Self, SocketAddr), String> {
        let world = setup.world.as_ref().ok_or("there are no ranks")?;
        let names = super::host_names(world);
        let node = names.get(setup.node_index as usize).ok_or("this node has no ranks")?;
        let mut ranks_on = vec![Vec::new(); names.len()];
        for (rank, node) in (0u32..).zip(layout::expand(&world.layout)) {
            ranks_on.get_mut(node as usize).ok_or("a rank has no node")?.push(rank);
        }
        let list = |ranks: &Vec<u32>| ranks.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
        let local = &ranks_on[setup.node_index as usize];
        let size = layout::size(&world.layout).unwrap_or(0);
        let leader = *local.first().ok_or("this node has no ranks")?;

        // SAFETY: each function is given the signature that the standard gives it, and pointers that outlive the
        // call. What the library keeps (the table of functions) is never freed.
        unsafe {
            let handle = open(&setup.library)?;
            let library = Self {
                name: world.name.clone(),
                // It was renamed in 4.2.
                load_value: symbol(handle, c"PMIx_Value_load").or_else(|_| symbol(handle, c"pmix_value_load"))?,
                store: symbol(handle, c"PMIx_Store_internal")?,
                register: symbol(handle, c"PMIx_server_register_nspace")?,
                request_data: symbol(handle, c"PMIx_server_dmodex_request")?,
                finalize: symbol(handle, c"PMIx_server_finalize")?,
            };
            let init: unsafe extern "C" fn(*const *const (), *mut Info, usize) -> Status =
                symbol(handle, c"PMIx_server_init")?;
            let admit: unsafe extern "C" fn(*const Process, u32, u32, Context, Context, Context) -> Status =
                symbol(handle, c"PMIx_server_register_client")?;
            let variables: unsafe extern "C" fn(*const Process, *mut *mut *const c_char) -> Status =
                symbol(handle, c"PMIx_server_setup_fork")?;

            let mut settings = library.infos(&[
                (c"pmix.srvr.tmpdir", Value::Text(&setup.folder)),
                (c"pmix.sys.tmpdir", Value::Text(&setup.folder)),
                (c"pmix.hname", Value::Text(node)),
                (c"pmix.srv.nspace", Value::Text(SERVER_NAME)),
                (c"pmix.srv.rank", Value::Rank(setup.node_index)),
            ])?;
            check(
                "PMIx_server_init",
                init(Box::leak(Box::new(module())).as_ptr(), settings.as_mut_ptr(), settings.len()),
            )?;

            let mut nodes = null();
            let mut ranks = null();
            let layout = ranks_on.iter().map(list).collect::<Vec<_>>().join(";");
            let generate = |name: &CStr, input: &str, map| {
                check("describing the layout", symbol::<Generate>(handle, name)?(text(input)?.as_ptr(), map))
            };
            generate(c"PMIx_generate_regex", &names.join(","), &mut nodes)?;
            generate(c"PMIx_generate_ppn", &layout, &mut ranks)?;
            let mut facts = library.infos(&[
                (c"pmix.jobid", Value::Text(&world.name)),
                (c"pmix.univ.size", Value::Number(size)),
                (c"pmix.job.size", Value::Number(size)),
                (c"pmix.max.size", Value::Number(size)),
                (c"pmix.num.nodes", Value::Number(names.len() as u32)),
                (c"pmix.local.size", Value::Number(local.len() as u32)),
                (c"pmix.node.size", Value::Number(local.len() as u32)),
                (c"pmix.appnum", Value::Number(world.application)),
                (c"pmix.tmpdir", Value::Text(&setup.folder)),
                (c"pmix.nsdir", Value::Text(&setup.folder)),
                (c"pmix.tdir.rmclean", Value::Flag(true)),
                (c"pmix.lpeers", Value::Text(&list(local))),
                (c"pmix.lldr", Value::Rank(leader)),
                (c"pmix.nmap", Value::Map(nodes)),
                (c"pmix.pmap", Value::Map(ranks)),
            ])?;
            if world.application != 0 {
                facts.extend(library.describe_ranks(&ranks_on, setup.node_index, world.application)?);
            }
            let first = library.process(leader);
            library.register_step(local.len(), &mut facts)?;
            library.store_places(local, &setup.places)?;
            for &rank in local {
                let uid = Uid::current().as_raw();
                let gid = Gid::current().as_raw();
                check(
                    "PMIx_server_register_client",
                    admit(&library.process(rank), uid, gid, null_mut(), null_mut(), null_mut()),
                )?;
            }

            let mut entries = null_mut();
            check("PMIx_server_setup_fork", variables(&first, &mut entries))?;
            let entries = (0..)
                .take_while(|_| !entries.is_null())
                .map(|index| *entries.add(index))
                .take_while(|entry| !entry.is_null());
            let address = entries.filter_map(|entry| CStr::from_ptr(entry).to_str().ok()).find_map(address_in);
            Ok((library, address.ok_or("the library does not listen on TCP")?))
        }
    }

    fn register_step(&self, local_ranks: usize, facts: &mut [Info]) -> Result<(), String> {
        let name = self.process(0).name;
        // SAFETY: the name and the facts outlive the call, which returns when the library is done with them.
        let status = unsafe {
            (self.register)(
                name.as_ptr(),
                local_ranks as c_int,
                facts.as_mut_ptr(),
                facts.len(),
                null_mut(),
                null_mut(),
            )
        };
        check("PMIx_server_register_nspace", status)
    }

    /// Open MPI picks a rank's network card by these. Among the step's facts they would keep the library from working
    /// out where the other nodes' ranks are.
    fn store_places(&self, ranks: &[u32], places: &[pb::RankPlace]) -> Result<(), String> {
        for (&rank, place) in ranks.iter().zip(places) {
            let package_rank = Value::Short(place.package_rank as u16);
            for info in
                self.infos(&[(c"pmix.locstr", Value::Text(&place.locality)), (c"pmix.pkgrank", package_rank)])?
            {
                // SAFETY: the key ends in a zero, and the library copies it and the value.
                let status = unsafe { (self.store)(&self.process(rank), info.key.as_ptr().cast(), &info.value) };
                check("PMIx_Store_internal", status)?;
            }
        }
        Ok(())
    }

    /// The library counts out a rank that has left without finalising, and then completes no fence of its next program.
    pub fn count_lone_rank_again(&self) -> Result<(), String> {
        self.register_step(1, &mut self.infos(&[(c"pmix.reg.nodata", Value::Flag(true))])?)
    }

    /// Open MPI asks for its application by rank, and the library's own answer is 0. Told that, it no longer works
    /// out where any rank is, so it is told that too.
    fn describe_ranks(&self, ranks_on: &[Vec<u32>], own_node: u32, application: u32) -> Result<Vec<Info>, String> {
        let mut described = Vec::new();
        for (node, ranks) in (0..).zip(ranks_on) {
            for (local_rank, &rank) in (0..=u16::MAX).zip(ranks) {
                let mut values = vec![
                    (c"pmix.rank", Value::Rank(rank)),
                    (c"pmix.nodeid", Value::Number(node)),
                    (c"pmix.lrank", Value::Short(local_rank)),
                    (c"pmix.nrank", Value::Short(local_rank)),
                ];
                if node == own_node {
                    values.push((c"pmix.appnum", Value::Number(application)));
                }
                let facts = self.infos(&values)?;
                described.extend(self.infos(&[(c"pmix.pdata", Value::List(List::of(&facts)))])?);
            }
        }
        Ok(described)
    }

    fn infos(&self, values: &[(&CStr, Value<'_>)]) -> Result<Vec<Info>, String> {
        let load = |(key, value): &(&CStr, Value<'_>)| {
            let mut info = Info { key: [0; 512], flags: 0, value: Loaded([0; 32]) };
            info.key[..key.count_bytes()].copy_from_slice(key.to_bytes());
            let owned = if let Value::Text(value) = value { text(value)? } else { CString::default() };
            let (data, kind): (*const c_void, u16) = match value {
                Value::Flag(flag) => (from_ref(flag).cast(), 1),
                Value::Text(_) => (owned.as_ptr().cast(), 3),
                Value::Short(number) => (from_ref(number).cast(), 13),
                Value::Number(number) => (from_ref(number).cast(), 14),
                Value::Rank(rank) => (from_ref(rank).cast(), 40),
                Value::Map(map) => (map.cast(), 49),
                Value::List(list) => (from_ref(list).cast(), 39),
            };
            // SAFETY: the data is of the kind named, and the library copies it.
            unsafe { (self.load_value)(&mut info.value, data, kind) };
            Ok(info)
        };
        values.iter().map(load).collect()
    }

    fn process(&self, rank: u32) -> Process {
        let mut name = [0; 256];
        for (place, byte) in name.iter_mut().take(255).zip(self.name.bytes()) {
            *place = byte;
        }
        Process { name, rank }
    }

    /// Answers another node's request, as soon as the rank has committed its data.
    pub fn fetch(&self, request: pb::Fetch) {
        unsafe extern "C" fn answer(status: Status, data: *const u8, length: usize, request: Context) {
            // SAFETY: this is the box made below, and the data is valid during the call.
            let (request, data) = unsafe { (Box::from_raw(request.cast::<pb::Fetch>()), slice(data, length).to_vec()) };
            uplink::send(Message::Fetch(pb::Fetch { status: Some(status), data, ..*request }));
        }
        let process = self.process(request.rank);
        let request = Box::into_raw(Box::new(request)).cast();
        // SAFETY: `answer` is called exactly once: by the library if it accepts the request, else here.
        unsafe {
            let status = (self.request_data)(&process, answer, request);
            if status != SUCCESS {
                answer(status, null(), 0, request);
            }
        }
    }

    /// Also removes the files that ranks asked to have removed after them.
    pub fn stop(&self) {
        // SAFETY: the server was started, and is not used again.
        unsafe { (self.finalize)() };
    }
}

fn open(name: &str) -> Result<*mut c_void, String> {
    // SAFETY: the name ends in a zero, and so does the text of an error.
    unsafe {
        let handle = libc::dlopen(text(name)?.as_ptr(), libc::RTLD_NOW | libc::RTLD_GLOBAL);
        if handle.is_null() { Err(CStr::from_ptr(libc::dlerror()).to_string_lossy().into()) } else { Ok(handle) }
    }
}

/// Like `OpenPMIx 4.2.2 (PMIx Standard: 4.2)`, or just `3.2.3`.
pub fn version(name: &str) -> Result<String, String> {
    // SAFETY: this is the signature that the standard gives it, and it returns a static string.
    unsafe {
        let version: unsafe extern "C" fn() -> *const c_char = symbol(open(name)?, c"PMIx_Get_version")?;
        Ok(CStr::from_ptr(version()).to_string_lossy().into())
    }
}

/// `PMIX_SERVER_URI41=name.0;tcp4://127.0.0.1:5000`.
fn address_in(entry: &str) -> Option<SocketAddr> {
    entry.strip_prefix("PMIX_SERVER_URI")?.split_once("://")?.1.parse().ok()
}

fn text(text: &str) -> Result<CString, String> {
    CString::new(text).map_err(|error| error.to_string())
}

fn check(call: &str, status: Status) -> Result<(), String> {
    if status == SUCCESS || status == DONE { Ok(()) } else { Err(format!("{call} failed with status {status}")) }
}

/// # Safety
/// `F` must be a pointer to a function of the symbol's type.
unsafe fn symbol<F>(library: *mut c_void, name: &CStr) -> Result<F, String> {
    // SAFETY: the caller vouches for the type.
    unsafe {
        let address = libc::dlsym(library, name.as_ptr());
        if address.is_null() {
            Err(format!("the library has no {name:?}"))
        } else {
            Ok(std::mem::transmute_copy(&address))
        }
    }
}

/// # Safety
/// Unless it is null, `start` must point to `length` values.
unsafe fn slice<'a, T>(start: *const T, length: usize) -> &'a [T] {
    // SAFETY: the caller vouches for it.
    if start.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(start, length) } }
}

/// `pmix_server_module_t`, with room for what later versions add. The library refuses what is null.
fn module() -> [*const (); 64] {
    let mut module = [null(); 64];
    module[..5].copy_from_slice(&[connected as _, finalised as _, abort as _, fence as _, fetch as _]);
    module[19] = control as _;
    module
}

extern "C" fn connected(process: &Process, _: Context, _: Context, _: Context) -> Status {
    uplink::send(Message::Connected(process.rank));
    DONE
}

extern "C" fn finalised(process: &Process, _: Context, _: Context, _: Context) -> Status {
    uplink::send(Message::Finalised(process.rank));
    DONE
}

unsafe extern "C" fn abort(
    process: &Process,
    _: Context,
    status: c_int,
    message: *const c_char,
    _: Context,
    _: usize,
    _: Context,
    _: Context,
) -> Status {
    // SAFETY: the library passes a string or null.
    let message = if message.is_null() { c"" } else { unsafe { CStr::from_ptr(message) } };
    uplink::send(Message::Abort(crate::pmi::aborted(process.rank, status.into(), message.to_bytes())));
    DONE
}

unsafe extern "C" fn fence(
    processes: *const Process,
    count: usize,
    _: Context,
    _: usize,
    data: *const u8,
    length: usize,
    reply: DataCallback,
    context: Context,
) -> Status {
    // SAFETY: the library passes arrays with their lengths.
    let (processes, data) = unsafe { (slice(processes, count), slice(data, length)) };
    let mut ranks: Vec<u32> = processes.iter().map(|process| process.rank).collect();
    ranks.sort_unstable();
    if ranks.last() >= Some(&FIRST_SPECIAL_RANK) {
        ranks.clear();
    }
    uplink::fence(ranks, data.into(), Reply(reply, context).boxed());
    SUCCESS
}

extern "C" fn fetch(process: &Process, _: Context, _: usize, reply: DataCallback, context: Context) -> Status {
    if process.rank >= FIRST_SPECIAL_RANK {
        return NOT_FOUND;
    }
    uplink::fetch(process.rank, Reply(reply, context).boxed());
    SUCCESS
}

/// Without this function, the library would not note the files that ranks want removed. It does no more than that.
extern "C" fn control(_: Context, _: Context, _: usize, _: Context, _: usize, _: Context, _: Context) -> Status {
    const NOT_SUPPORTED: Status = -47;
    NOT_SUPPORTED
}
