//! What the owner of a shared replay reads from a client: messages on its socket, and a ring of steps.
//!
//! Each section of an input is one act of a client. Whatever it does, each whole message must get a
//! reply, and the replay must go on working for others.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;

use anyhow::Result;
use rmpv::Value;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use serde::Serialize;
use stepwell::batch::{Batch, batch};
use stepwell::replay::{Capacity, Prioritized, Replay, Stream};
use stepwell::share::{Client, Server};

use crate::{SEPARATOR, sections};

/// The first byte of a section. The rest is a request, which is sent with its length.
const REQUEST: u8 = 0;
/// The rest is written to the start of the last shared memory that came.
const SCRIBBLE: u8 = 1;
/// The rest is sent as it is, and then the client hangs up.
const RAW: u8 = 2;

fn step(from: u8) -> Batch {
    batch! { "obs" => from, "next/obs" => from + 1, "state" => 0u8, "terminated" => false }
}

fn replay() -> Replay {
    let builder = Replay::builder().identity(7).capacity(Capacity::Steps(50)).updatable(["state"]);
    let replay = builder.selector(Prioritized::new(1.0).beta(0.5)).build().unwrap();
    replay.writer().add(&step(0)).unwrap();
    replay
}

/// An enum's variant, as serde writes it.
fn variant<T>(name: &'static str, fields: T) -> BTreeMap<&'static str, T> {
    BTreeMap::from([(name, fields)])
}

fn request(value: impl Serialize) -> Vec<u8> {
    [vec![REQUEST], rmp_serde::to_vec(&value).unwrap()].concat()
}

pub(crate) fn seeds() -> Result<Vec<Vec<u8>>> {
    let (replay, stock) = (replay(), ([1, 2], [3]));
    let (ids, state) = (replay.sample(1)?.get("step_id")?.clone(), replay.sampler(2).save()?);
    let steps = Batch::stack(&[step(0), step(1)], 0)?;
    // One published record: a count, and on the next cache line a priority and the keys in order.
    let ring = [&[SCRIBBLE, 1][..], &[0; 63], &2f64.to_le_bytes(), &[2, 1, 0, 1]].concat();
    let conversations = [
        vec![
            request("Spec"),
            request("Stats"),
            request(variant("Sample", (3, ["obs"], stock))),
            request(variant("Update", (&ids, batch! { "state" => [1u8] }))),
            request(variant("UpdatePriorities", (&ids, [2.0]))),
            request(variant("SetBeta", 1.0)),
            vec![RAW, 9, 0, 0, 0, 1],
        ],
        vec![
            request(variant("OpenWriter", ["actor"])),
            request(variant("Writer", variant("Add", (step(0), 1.0, true)))),
            ring,
            request(variant("Writer", "Flush")),
            request(variant("Writer", variant("AddMany", (&steps, [1.0, 2.0])))),
            request(variant("Writer", "EndEpisode")),
            request("Close"),
        ],
        vec![
            request(variant("OpenVectorWriter", ("actors", 2, 1))),
            request(variant(
                "VectorWriter",
                variant("Add", (&steps, [true, false], batch! { "obs" => [1u8, 2] }, [1.0, 2.0])),
            )),
            request(variant("VectorWriter", variant("EndEpisodes", [true, false]))),
        ],
        vec![
            request(variant("OpenSampler", (2, (), 1, 5, false))),
            request(variant("Sampler", variant("Next", stock))),
            request(variant("Sampler", variant("Load", state))),
            request(variant("Sampler", variant("Next", stock))),
        ],
    ];
    Ok(conversations.map(|acts| acts.join(SEPARATOR)).into())
}

pub(crate) fn run(input: &[u8]) -> bool {
    let replay = replay();
    let server = Server::start(&replay).unwrap();
    let mut socket = UnixStream::connect(server.path().join("socket")).unwrap();
    let (mut memory, mut is_accepted) = (None::<File>, true);
    for (act, rest) in sections(input).filter_map(<[u8]>::split_first) {
        match *act {
            REQUEST if asks_for_long_work(rest) => return false,
            REQUEST => is_accepted &= ask(&mut socket, rest, &mut memory),
            SCRIBBLE => {
                memory.iter().for_each(|file| assert!(file.set_len(0).is_err()));
                is_accepted &=
                    memory.as_ref().is_some_and(|file| file.write_all_at(rest, 0).is_ok());
            }
            _ if asks_for_long_work(rest.get(4..).unwrap_or_default()) => return false,
            _ => {
                socket.write_all(&rest[..rest.len().min(4096)]).unwrap();
                break;
            }
        }
    }
    drop(socket);

    let client = Client::connect(server.path()).unwrap();
    client.writer().unwrap().add(&step(200)).unwrap();
    assert_eq!(client.sample(8).unwrap().len().unwrap(), 8);
    drop(server);
    assert!(replay.positions().all().unwrap().as_slice::<u8>("obs").unwrap().contains(&200));
    is_accepted
}

/// Whether it names a count of items or environments that is large, and yet is rightly granted.
fn asks_for_long_work(mut request: &[u8]) -> bool {
    let Ok(Value::Map(variant)) = rmpv::decode::read_value(&mut request) else { return false };
    let is_large =
        |field: &Value| field.as_u64().is_some_and(|count| (50_000..1 << 40).contains(&count));
    variant.iter().any(|(_, fields)| match fields {
        Value::Array(fields) => fields.iter().any(is_large),
        Value::Map(fields) => fields.iter().any(|(_, field)| is_large(field)),
        _ => false,
    })
}

/// Returns whether the reply is no error.
fn ask(socket: &mut UnixStream, request: &[u8], memory: &mut Option<File>) -> bool {
    let (len, no_waiting) = (request.len() as u32 + 1, [0]);
    socket.write_all(&[&len.to_le_bytes(), request, &no_waiting].concat()).unwrap();

    let (mut header, mut space) = ([0; 4], [MaybeUninit::uninit(); 256]);
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let mut parts = [IoSliceMut::new(&mut header)];
    let receive = || recvmsg(&*socket, &mut parts, &mut control, RecvFlags::WAITALL);
    assert_eq!(rustix::io::retry_on_intr(receive).unwrap().bytes, 4, "the owner hung up");
    if let Some(RecvAncillaryMessage::ScmRights(files)) = control.drain().next() {
        *memory = files.last().map(File::from);
    }
    let mut reply = vec![0; u32::from_le_bytes(header) as usize];
    socket.read_exact(&mut reply).unwrap();
    !rmpv::decode::read_value(&mut &reply[..]).unwrap()["Err"].is_array()
}
