//! The two FIFOs through which a running compiler asks and is answered.

use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::protocol::{Decoder, Event, Header, Log, Observation, Recorder};
use crate::process::{Child, Wake};
use crate::{Error, Module, Result, sys};

/// LLVM's interactive advisor channel, for one compile.
///
/// [`Inliner`](super::Inliner) uses one for you. Use it directly for another advisor:
///
/// ```no_run
/// use stepwell_compile_runner::{Module, llvm::Channel, process::Supervisor};
///
/// let module = Module::new("pressure", ["-O2", "-c", "pressure.c"]);
/// let channel = Channel::new()?;
/// let child = Supervisor::new().spawn(module.command("clang-22").args([
///     "-mllvm",
///     "-regalloc-enable-advisor=release",
///     "-mllvm",
///     &format!("-regalloc-evict-interactive-channel-base={}", channel.base()),
/// ]))?;
/// let log = channel.serve(&module, child, |observation| {
///     // Evict the last candidate that the mask allows.
///     let mask = observation.feature("mask")?;
///     Ok(mask.as_slice::<i64>()?.iter().rposition(|&allowed| allowed == 1).unwrap_or(0) as i64)
/// })?;
/// println!("{} functions", log.traces.len());
/// # Ok::<(), stepwell_compile_runner::Error>(())
/// ```
#[derive(Debug)]
pub struct Channel {
    base: String,
    questions: Fifo,
    replies: Fifo,
    _directory: TempDir,
}

/// A FIFO that is open both ways. So the compiler's `open` never blocks, and neither side ever sees
/// an end of file, on which LLVM would spin.
#[derive(Debug)]
struct Fifo {
    path: PathBuf,
    file: File,
}

impl Fifo {
    fn new(path: PathBuf) -> Result<Self> {
        let open =
            |()| File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open(&path);
        let opened = sys::make_fifo(&path).and_then(open);
        Ok(Self { file: opened.map_err(|error| Error::file("make the FIFO", &path, error))?, path })
    }

    /// Reads what is there, which may be nothing.
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        match self.file.read(buffer) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(0),
            read => read.map_err(|error| Error::file("read", &self.path, error)),
        }
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_all(bytes).map_err(|error| match error.kind() {
            ErrorKind::WouldBlock => Error::protocol("the compiler asks, but reads no replies"),
            _ => Error::file("write", &self.path, error),
        })
    }
}

impl Channel {
    /// Makes the FIFOs, in a temporary directory that goes with the channel.
    pub fn new() -> Result<Self> {
        // rustc splits `-Cllvm-args` at white space, and has no way to quote.
        let is_plain = |path: &str| !path.contains(char::is_whitespace);
        let preferred = std::path::absolute(std::env::temp_dir()).unwrap_or_default();
        let parent = preferred.to_str().filter(|path| !path.is_empty() && is_plain(path));
        let directory = crate::scratch::directory(Path::new(parent.unwrap_or("/tmp")))?;
        let base = format!("{}/advisor", directory.path().display());
        let questions = Fifo::new(format!("{base}.out").into())?;
        let replies = Fifo::new(format!("{base}.in").into())?;
        Ok(Self { base, questions, replies, _directory: directory })
    }

    /// The value for LLVM's `-…-interactive-channel-base` option. It holds no white space.
    pub fn base(&self) -> &str {
        &self.base
    }

    /// Replies to each of `child`'s observations with `advise`, until it exits. Each trace of the
    /// log also has the replies, under the name of the header's advice.
    ///
    /// The child's timeout covers every step, though it cannot interrupt `advise`. On an error or a
    /// panic the child is killed.
    ///
    /// # Errors
    ///
    /// Those of [`Child::wait`] and of `advise`; [`Error::Protocol`], also if the advice is not one
    /// `int64_t`; and [`Error::MissingOutput`] if the compiler succeeded without sending a header.
    pub fn serve(
        mut self,
        module: &Module,
        mut child: Child,
        mut advise: impl FnMut(&Observation<'_>) -> Result<i64>,
    ) -> Result<Log> {
        let (mut decoder, mut recorder) = (Decoder::new(), Recorder::default());
        let mut buffer = vec![0; 64 << 10];
        while child.wait_for(Some(self.questions.file.as_fd()))? == Wake::Readable {
            let len = self.questions.read(&mut buffer)?;
            decoder.feed(&buffer[..len]);
            while let Some(event) = decoder.next_event()? {
                recorder.record(event);
                match event {
                    Event::Header(header) => check_advice(header)?,
                    Event::Observation(observation) => {
                        let reply = advise(&observation)?.to_ne_bytes();
                        self.replies.write(&reply)?;
                        recorder.record_advice(&reply);
                    }
                    _ => {}
                }
            }
        }
        // A crash explains a broken stream better than the stream does, so it is reported first.
        child.wait()?;

        // What the compiler wrote just before it left.
        while let len @ 1.. = self.questions.read(&mut buffer)? {
            decoder.feed(&buffer[..len]);
            while let Some(event) = decoder.next_event()? {
                if let Event::Observation(_) = event {
                    return Err(Error::protocol("the compiler left without waiting for a reply"));
                }
                recorder.record(event);
            }
        }
        let log = recorder.finish(&decoder, true)?;
        if log.header.is_none() {
            let (module, path) = (module.name().to_owned(), self.questions.path);
            let what = "advisor log (is optimisation off?)";
            return Err(Error::MissingOutput { module, what, path });
        }
        Ok(log)
    }
}

fn check_advice(header: &Header) -> Result<()> {
    match header.advice() {
        Some(advice) if advice.is_one_integer() => Ok(()),
        Some(advice) => Err(Error::protocol(format!(
            "advice `{}`: expected one i64, got {} {:?}",
            advice.name(),
            advice.dtype(),
            advice.shape()
        ))),
        None => Err(Error::protocol("the header declares no advice")),
    }
}
