//! What a client asks and the owner replies, as MessagePack. Both must be of one version.
//!
//! A request ends with one more byte: the milliseconds for which the owner may wait for the replay. If
//! that is not enough, the reply is a timeout and nothing has changed, and the client decides whether to
//! ask again. So no request is ever cancelled, and the owner never waits long for a client that is gone.

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use stepwell_batch::{Batch, Spec, Tensor};
use stepwell_replay::Autoreset;
use stepwell_streams::State;

use crate::error::{Error, ErrorKind, Result};

/// The package's version, and a number that changes with this protocol between releases.
pub(crate) const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), " (protocol 1)");

/// The longest that one request waits.
pub(crate) const LONGEST_WAIT: Duration = Duration::from_millis(20);

/// For this long after it has sent a request that succeeds, a writer may publish steps without asking.
/// The owner looks at the ring when the lease has lapsed, or at the next request if that comes first.
pub(crate) const LEASE: Duration = Duration::from_millis(2);

/// The modes, by the numbers that requests have for them.
pub(crate) const AUTORESETS: [Autoreset; 3] =
    [Autoreset::NextStep, Autoreset::SameStep, Autoreset::Disabled];

/// Each is answered with a `Result` of the type that its comment names, or else of `()`.
#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    /// [`Welcome`].
    Hello {
        version: String,
    },
    /// `Option<Spec>`.
    Spec,
    /// `Stats`.
    Stats,
    /// [`Parcel`].
    Sample {
        items: usize,
        keys: Option<Vec<String>>,
        stock: Stock,
    },
    /// How many were dropped, `usize`.
    Update {
        ids: Tensor,
        values: Batch,
    },
    /// How many were dropped, `usize`.
    UpdatePriorities {
        ids: Tensor,
        priorities: Vec<f64>,
    },
    SetBeta(f64),
    /// The writer's number, `u64`. From here on, the connection is that writer's.
    OpenWriter {
        name: Option<String>,
    },
    Writer(WriterRequest),
    OpenVectorWriter {
        name: Option<String>,
        environments: usize,
        autoreset: usize,
    },
    VectorWriter(VectorWriterRequest),
    /// `State`.
    OpenSampler(SamplerOptions),
    Sampler(SamplerRequest),
    /// Closes the connection's writer or sampler.
    Close,
}

/// Before any of these, the owner takes the steps that wait in the ring.
#[derive(Serialize, Deserialize)]
pub(crate) enum WriterRequest {
    /// `Option<RingOffer>`, with the ring's file.
    Add {
        step: Batch,
        priority: Option<f64>,
        wants_ring: bool,
    },
    AddMany {
        steps: Batch,
        priorities: Option<Vec<f64>>,
    },
    Flush,
    EndEpisode,
    /// `bool`.
    InEpisode,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum VectorWriterRequest {
    Add(VectorSteps),
    AddMany(VectorSteps),
    EndEpisodes(Vec<bool>),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct VectorSteps {
    pub steps: Batch,
    pub mask: Option<Vec<bool>>,
    pub final_observations: Option<Batch>,
    pub priorities: Option<Vec<f64>>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum SamplerRequest {
    /// [`Parcel`], and the `State` after it.
    Next(Stock),
    Load(State),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct SamplerOptions {
    pub items: usize,
    pub keys: Option<Vec<String>>,
    pub threads: usize,
    pub seed: Option<u64>,
    pub is_for_evaluation: bool,
}

/// What never changes about a replay.
#[derive(Serialize, Deserialize)]
pub(crate) struct Welcome {
    pub identity: u32,
    pub note: String,
    /// One for each of [`Role::ALL`](stepwell_replay::Role::ALL).
    pub role_keys: Vec<Option<String>>,
}

/// What a writer must know to tell that the replay will accept a step.
#[derive(Serialize, Deserialize)]
pub(crate) struct RingOffer {
    pub spec: Spec,
    /// Whether each `k` must be the `next/k` of the step before.
    pub shares_observations: bool,
}

/// The segments that a client has, by number. The owner lets go of all others.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Stock {
    /// Those that the owner may fill.
    pub free: Vec<u64>,
    /// Those that a batch still uses.
    pub held: Vec<u64>,
}

/// A batch on its way to a client.
#[derive(Serialize, Deserialize)]
pub(crate) struct Parcel {
    pub spec: Spec,
    /// One for each leaf of the spec.
    pub leaves: Vec<Leaf>,
    /// The numbers of the segments whose files come with it, in their order.
    pub new_segments: Vec<u64>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Leaf {
    Enclosed(Tensor),
    InSegment(u64),
}

pub(crate) fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    // Values of these types can fail in no other way.
    rmp_serde::to_vec(value).map_err(|error| Error::new(ErrorKind::OutOfMemory, error))
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let mut reader = rmp_serde::Deserializer::from_read_ref(bytes);
    // A state nests as deeply as it likes, and a stack does not.
    reader.set_max_depth(32);
    T::deserialize(&mut reader).map_err(Error::protocol)
}

/// Ends an encoded request with the time for which the owner may wait, rounded up.
pub(crate) fn push_wait(request: &mut Vec<u8>, wait: Duration) {
    request.push(wait.min(LONGEST_WAIT).as_nanos().div_ceil(1_000_000) as u8);
}

/// A message's encoded request, and its time to wait.
pub(crate) fn split_wait(message: &[u8]) -> (&[u8], Duration) {
    let (&milliseconds, request) = message.split_last().unwrap_or((&0, &[]));
    (request, Duration::from_millis(milliseconds.into()).min(LONGEST_WAIT))
}
