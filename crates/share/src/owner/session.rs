//! Answering the requests of one connection.

use std::os::fd::OwnedFd;
use std::time::Duration;

use serde::Serialize;
use stepwell_replay::{Replay, Sampler, Stream, VectorStep, VectorWriter};
use stepwell_streams::Interrupt;

use super::intake::{Intake, Intakes};
use super::packing::Segments;
use crate::error::{Error, ErrorKind, Result};
use crate::link::Link;
use crate::protocol::{
    AUTORESETS, LEASE, Request, SamplerOptions, SamplerRequest, Stock, VERSION, VectorSteps,
    VectorWriterRequest, Welcome, WriterRequest, decode, encode, split_wait,
};

/// More is a mistake, for which the replay's lock would be held too long.
const MOST_ENVIRONMENTS: usize = 1 << 20;
/// When a writer has been silent for this long, its lease has certainly lapsed.
const SILENCE: Duration = LEASE.saturating_add(Duration::from_millis(1));

pub(super) struct Session<'a> {
    replay: &'a Replay,
    intakes: &'a Intakes,
    role: Role,
    segments: Segments,
}

/// What the connection has opened.
enum Role {
    Nothing,
    Writer(Intake),
    VectorWriter(VectorWriter),
    Sampler(Sampler),
}

/// A reply's message, and the files that go with it.
type Reply = (Vec<u8>, Vec<OwnedFd>);

fn reply(value: impl Serialize) -> Result<Reply> {
    reply_with_files(value, Vec::new())
}

fn reply_with_files(value: impl Serialize, files: Vec<OwnedFd>) -> Result<Reply> {
    Ok((encode(&Result::<_>::Ok(value))?, files))
}

impl<'a> Session<'a> {
    pub(super) fn new(replay: &'a Replay, intakes: &'a Intakes) -> Self {
        Self { replay, intakes, role: Role::Nothing, segments: Segments::default() }
    }

    /// Returns when the client is gone or `stop` is raised.
    pub(super) fn serve(&mut self, link: &mut Link, stop: &Interrupt) -> Result<()> {
        while !stop.is_raised() {
            self.wait_for_request(link)?;
            let (request, wait) = split_wait(link.received());
            let answer = decode(request).and_then(|request| self.answer(request, wait));
            match answer.and_then(|(message, files)| link.post(message, files)) {
                Err(_) if stop.is_raised() => break,
                Err(error) => link.post(encode(&Result::<()>::Err(error))?, Vec::new())?,
                Ok(()) => {}
            }
        }
        // The last request may have taken effect, which its client should learn.
        link.exchange(Some(Duration::ZERO)).map(drop)
    }

    fn wait_for_request(&mut self, link: &mut Link) -> Result<()> {
        if let Role::Writer(intake) = &self.role {
            loop {
                if link.exchange(Some(SILENCE))? {
                    return Ok(());
                }
                if intake.try_to_empty() {
                    break;
                }
            }
        }
        link.exchange(None).map(drop)
    }

    fn answer(&mut self, request: Request, wait: Duration) -> Result<Reply> {
        let replay = self.replay;
        match (request, &mut self.role) {
            (Request::Hello { version }, _) if version == VERSION => reply(welcome(replay)),
            (Request::Hello { version }, _) => Err(Error::new(
                ErrorKind::Protocol,
                format_args!(
                    "expected stepwell {VERSION}, as the replay's owner has, got {version}"
                ),
            )),
            (Request::Spec, _) => reply(replay.spec()),
            (Request::Stats, _) => {
                self.intakes.flush();
                reply(replay.stats())
            }
            (Request::Sample { items, keys, stock }, _) => self.sample(items, keys, &stock, wait),
            (Request::Update { ids, values }, _) => {
                reply(replay.update_timeout(&ids, &values, wait)?)
            }
            (Request::UpdatePriorities { ids, priorities }, _) => {
                reply(replay.update_priorities(&ids, &priorities)?)
            }
            (Request::SetBeta(beta), _) => reply(replay.set_beta(beta)?),

            (Request::OpenWriter { name }, Role::Nothing) => {
                let writer =
                    name.map_or_else(|| Ok(replay.writer()), |name| replay.named_writer(&name))?;
                let number = writer.number();
                self.role = Role::Writer(self.intakes.open(replay, writer));
                reply(number)
            }
            (Request::Writer(request), Role::Writer(intake)) => {
                answer_writer(intake, request, wait)
            }
            (Request::OpenVectorWriter { name, environments, autoreset }, Role::Nothing) => {
                let writer = open_vector_writer(replay, name.as_deref(), environments, autoreset)?;
                self.role = Role::VectorWriter(writer);
                reply(())
            }
            (Request::VectorWriter(request), Role::VectorWriter(writer)) => {
                answer_vector_writer(writer, request, wait)
            }
            (Request::OpenSampler(options), Role::Nothing) => {
                let sampler = open_sampler(replay, options);
                let state = sampler.save()?;
                self.role = Role::Sampler(sampler);
                reply(state)
            }
            (Request::Sampler(SamplerRequest::Next(stock)), Role::Sampler(_)) => {
                self.next(&stock, wait)
            }
            (Request::Sampler(SamplerRequest::Load(state)), Role::Sampler(sampler)) => {
                reply(sampler.load(&state)?)
            }
            (Request::Close, role) => {
                let flushed = match role {
                    Role::Writer(intake) => intake.with_writer(wait, |_| Ok(())),
                    _ => Ok(()),
                };
                if !flushed.as_ref().is_err_and(Error::gave_up) {
                    *role = Role::Nothing;
                }
                reply(flushed?)
            }
            _ => Err(Error::protocol("its request does not suit what it has opened")),
        }
    }

    fn sample(
        &mut self,
        items: usize,
        keys: Option<Vec<String>>,
        stock: &Stock,
        wait: Duration,
    ) -> Result<Reply> {
        let mut request = self.replay.request(items).timeout(wait);
        if let Some(keys) = keys {
            request = request.keys(keys);
        }
        let mut packing = self.segments.begin_packing(stock);
        let batch = match request.spec()? {
            Some(spec) => packing.fill(&spec, |batch| Ok(request.sample_into(batch)?)),
            None => packing.copy(request.sample()?),
        };
        let (parcel, files) = packing.finish(batch?);
        reply_with_files(parcel, files)
    }

    fn next(&mut self, stock: &Stock, wait: Duration) -> Result<Reply> {
        self.role = match std::mem::replace(&mut self.role, Role::Nothing) {
            Role::Sampler(sampler) => Role::Sampler(sampler.timeout(wait)),
            other => other,
        };
        let Role::Sampler(sampler) = &mut self.role else {
            unreachable!("the caller has matched it")
        };
        let mut packing = self.segments.begin_packing(stock);
        let batch = match sampler.spec()? {
            Some(spec) => packing.fill(&spec, |batch| Ok(sampler.next_into(batch)?)),
            None => packing.copy(sampler.next()?),
        };
        let (parcel, files) = packing.finish(batch?);
        reply_with_files((parcel, sampler.save()?), files)
    }
}

fn welcome(replay: &Replay) -> Welcome {
    let role_keys =
        stepwell_replay::Role::ALL.iter().map(|&role| replay.key(role).map(str::to_owned));
    Welcome {
        identity: replay.identity(),
        note: replay.note().to_owned(),
        role_keys: role_keys.collect(),
    }
}

fn answer_writer(intake: &Intake, request: WriterRequest, wait: Duration) -> Result<Reply> {
    match request {
        WriterRequest::Add { step, priority, wants_ring } => {
            intake.with_writer(wait, |writer| match priority {
                Some(priority) => writer.add_with_priority(&step, priority),
                None => writer.add(&step),
            })?;
            let (offer, file) = wants_ring.then(|| intake.offer_ring()).flatten().unzip();
            reply_with_files(offer, Vec::from_iter(file))
        }
        WriterRequest::AddMany { steps, priorities } => {
            reply(intake.with_writer(wait, |writer| match priorities {
                Some(priorities) => writer.add_many_with_priorities(&steps, &priorities),
                None => writer.add_many(&steps),
            })?)
        }
        WriterRequest::Flush => reply(intake.with_writer(wait, |_| Ok(()))?),
        WriterRequest::EndEpisode => reply(intake.with_writer(wait, |writer| {
            writer.end_episode();
            Ok(())
        })?),
        WriterRequest::InEpisode => {
            reply(intake.with_writer(wait, |writer| Ok(writer.in_episode()))?)
        }
    }
}

fn open_vector_writer(
    replay: &Replay,
    name: Option<&str>,
    environments: usize,
    autoreset: usize,
) -> Result<VectorWriter> {
    let autoreset =
        *AUTORESETS.get(autoreset).ok_or_else(|| Error::protocol("an unknown autoreset"))?;
    if !(1..=MOST_ENVIRONMENTS).contains(&environments) {
        let message =
            format_args!("`environments`: expected 1 to {MOST_ENVIRONMENTS}, got {environments}");
        return Err(Error::new(ErrorKind::Invalid, message));
    }
    Ok(match name {
        Some(name) => replay.named_vector_writer(name, environments, autoreset)?,
        None => replay.try_vector_writer(environments, autoreset)?,
    })
}

fn answer_vector_writer(
    writer: &mut VectorWriter,
    request: VectorWriterRequest,
    wait: Duration,
) -> Result<Reply> {
    writer.set_timeout(Some(wait));
    match request {
        VectorWriterRequest::Add(steps) => reply(writer.add(vector_step(&steps))?),
        VectorWriterRequest::AddMany(steps) => reply(writer.add_many(vector_step(&steps))?),
        VectorWriterRequest::EndEpisodes(mask) => reply(writer.end_episodes(&mask)?),
    }
}

fn vector_step(given: &VectorSteps) -> VectorStep<'_> {
    let mut step = VectorStep::new(&given.steps);
    if let Some(mask) = &given.mask {
        step = step.mask(mask);
    }
    if let Some(finals) = &given.final_observations {
        step = step.final_observations(finals);
    }
    if let Some(priorities) = &given.priorities {
        step = step.priorities(priorities);
    }
    step
}

fn open_sampler(replay: &Replay, options: SamplerOptions) -> Sampler {
    let SamplerOptions { items, keys, threads, seed, is_for_evaluation } = options;
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let mut sampler = replay.sampler(items).threads(threads.min(cores));
    if let Some(keys) = keys {
        sampler = sampler.keys(keys);
    }
    if let Some(seed) = seed {
        sampler = sampler.seed(seed);
    }
    if is_for_evaluation { sampler.for_evaluation() } else { sampler }
}
