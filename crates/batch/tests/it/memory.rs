//! What is shared, what is copied, and what allocates.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::Arc;

use stepwell_batch::ndarray::{Array2, Ix2, Ix3};
use stepwell_batch::{Batch, DType, ErrorKind, Result, Slice, Spec, Tensor, batch};

/// Counts each thread's requests for memory, so that tests do not disturb each other.
struct Counting;

thread_local! {
    static USAGE: Cell<Usage> = const { Cell::new(Usage { calls: 0, bytes: 0 }) };
    /// Under a cap, how many more bytes this thread may hold.
    static ROOM: Cell<Option<usize>> = const { Cell::new(None) };
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    pub(crate) calls: usize,
    pub(crate) bytes: usize,
}

// SAFETY: all the work is `System`'s.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if ROOM.get().is_some_and(|room| room < layout.size()) {
            return std::ptr::null_mut();
        }
        ROOM.set(ROOM.get().map(|room| room - layout.size()));
        let Usage { calls, bytes } = USAGE.get();
        USAGE.set(Usage { calls: calls + 1, bytes: bytes.saturating_add(layout.size()) });
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        ROOM.set(ROOM.get().map(|room| room + layout.size()));
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(start, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

pub(crate) fn usage<T>(work: impl FnOnce() -> T) -> Usage {
    USAGE.take();
    drop(std::hint::black_box(work()));
    USAGE.take()
}

fn address(tensor: &Tensor) -> usize {
    tensor.as_bytes().unwrap().as_ptr().addr()
}

/// Memory that is not the crate's, and that counts among the holders of `alive`.
struct Foreign {
    bytes: Aligned,
    skip: usize,
    _alive: Arc<()>,
}

#[repr(align(8))]
struct Aligned([u8; 65]);

impl Foreign {
    fn new(byte: u8, skip: usize, alive: &Arc<()>) -> Self {
        Self { bytes: Aligned([byte; 65]), skip, _alive: alive.clone() }
    }
}

impl AsRef<[u8]> for Foreign {
    fn as_ref(&self) -> &[u8] {
        &self.bytes.0[self.skip..][..64]
    }
}

impl AsMut<[u8]> for Foreign {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.bytes.0[self.skip..][..64]
    }
}

#[test]
fn an_owner_is_dropped_with_the_last_tensor_on_any_thread() {
    let alive = Arc::new(());
    let tensor = Tensor::from_owner(DType::U16, &[4, 8], Foreign::new(1, 0, &alive)).unwrap();
    let column = tensor.index((.., 3)).unwrap();
    drop(tensor);
    assert_eq!(Arc::strong_count(&alive), 2);
    std::thread::spawn(move || assert_eq!(column, [257u16; 4].into())).join().unwrap();
    assert_eq!(Arc::strong_count(&alive), 1);
}

#[test]
fn foreign_memory_is_checked_and_released_if_refused() {
    let alive = Arc::new(());
    for (dtype, len, byte, skip) in
        [(DType::F32, 16, 0, 1), (DType::F32, 15, 0, 0), (DType::Bool, 64, 2, 0)]
    {
        assert!(Tensor::from_owner(dtype, &[len], Foreign::new(byte, skip, &alive)).is_err());
        assert!(Tensor::from_read_only(dtype, &[len], Foreign::new(byte, skip, &alive)).is_err());
    }
    assert_eq!(Arc::strong_count(&alive), 1);
    assert_eq!(
        Tensor::from_owner(DType::F64, &[0], Vec::new()).unwrap().as_slice::<f64>().unwrap().len(),
        0
    );
}

#[test]
fn a_write_is_in_place_only_for_the_sole_holder_of_writable_memory() {
    let alive = Arc::new(());
    let writes_in_place = |tensor: &mut Tensor| {
        let before = address(tensor);
        tensor.as_slice_mut::<u8>().unwrap().fill(9);
        address(tensor) == before
    };
    for mut tensor in [
        Tensor::from([0u8; 64]),
        Tensor::from(vec![0u8; 64]),
        Tensor::zeros(DType::U8, &[100_000]).unwrap(),
        Tensor::from_owner(DType::U8, &[64], Foreign::new(0, 0, &alive)).unwrap(),
    ] {
        assert!(!writes_in_place(&mut tensor.clone()));
        assert!(!writes_in_place(&mut tensor.slice(0, 1..).unwrap()));
        assert!(tensor.as_bytes().unwrap().iter().all(|&byte| byte == 0));
        assert!(writes_in_place(&mut tensor));
    }
    let mut read_only =
        Tensor::from_read_only(DType::U8, &[64], Foreign::new(0, 0, &alive)).unwrap();
    assert!(!writes_in_place(&mut read_only));
}

#[test]
fn allocated_memory_is_aligned_and_zeroed_at_every_size() {
    for len in [25, 100, 65_536, 65_537, 5 << 20] {
        let zeros = Tensor::zeros(DType::U8, &[len]).unwrap();
        assert_eq!(zeros.as_bytes().unwrap(), vec![0; len]);
        assert_eq!(
            (address(&zeros) % 64, address(&Tensor::cat([&zeros; 2]).unwrap()) % 64),
            (0, 0)
        );
    }
    let long = Tensor::from(Vec::from_iter(0..20_000));
    let decoded: Tensor = serde_json::from_str(&serde_json::to_string(&long).unwrap()).unwrap();
    assert_eq!((address(&decoded) % 64, decoded), (0, long));
}

#[test]
fn an_owned_ndarray_goes_in_and_out_with_no_copy() {
    let array = Array2::from_shape_fn((30, 20), |(i, j)| (i * 20 + j) as f32);
    let (start, expected) = (array.as_ptr(), array.clone());
    let tensor = Tensor::from(array);
    assert_eq!(tensor.view::<f32, Ix2>().unwrap().as_ptr(), start);
    assert_eq!(tensor.clone().into_array::<f32, Ix2>().unwrap(), expected);
    let array = tensor.into_array::<f32, Ix2>().unwrap();
    assert_eq!((array.as_ptr(), &array), (start, &expected));

    let transposed = Tensor::from(array.reversed_axes());
    assert_eq!(transposed.view::<f32, Ix2>().unwrap().as_ptr(), start);
    let tail = Tensor::from(vec![1, 2, 3]).slice(0, 1..).unwrap();
    assert_eq!(tail.into_vec::<i32>().unwrap(), [2, 3]);
}

#[test]
fn hot_paths_allocate_nothing() {
    let spec = Spec::builder()
        .leaf("obs", DType::F32, &[40])
        .leaf("done", DType::Bool, &[])
        .build()
        .unwrap();
    let (obs, done) = (spec.key::<f32>("obs").unwrap(), spec.key::<bool>("done").unwrap());
    let (mut step, mut rollout) = (spec.zeros(&[]).unwrap(), spec.zeros(&[16, 8]).unwrap());
    let images = Tensor::zeros(DType::U8, &[4, 8, 8, 3]).unwrap();
    let used = usage(|| {
        step.set_scalar(&done, true).unwrap();
        step.set_elements(&obs, &[1.0; 40]).unwrap();
        rollout.set_row(&done, 3, &[true; 8]).unwrap();
        rollout.assign((5, 2), &step).unwrap();
        rollout.view_mut::<f32, Ix3>(&obs).unwrap()[[0, 0, 0]] = 2.0;
        images
            .slice(1, Slice::from(..).step(-2))
            .unwrap()
            .index_axis(3, 0)
            .unwrap()
            .view::<u8, Ix3>()
            .unwrap()
            .len()
    });
    assert_eq!(used.calls, 0);
    assert_eq!(rollout.index((5, 2)).unwrap(), step);
}

#[test]
fn a_small_step_and_a_wrapped_owner_allocate_once() {
    let step = || -> Batch {
        batch! { "obs" => [0.0f32; 4], "action" => 1i64, "flags" => { "done" => false } }
    };
    step();
    assert_eq!(usage(step).calls, 1);
    let owner = Foreign::new(0, 0, &Arc::new(()));
    assert_eq!(usage(|| Tensor::from_owner(DType::F32, &[2, 2, 2, 2], owner).unwrap()).calls, 1);
}

#[test]
fn an_owner_with_inline_bytes_is_written_in_place_after_its_clones_are_gone() {
    let mut tensor = Tensor::from_owner(DType::U8, &[64], [1u8; 64]).unwrap();
    let start = address(&tensor);
    for value in [2u8, 3] {
        std::thread::scope(|threads| {
            let clone = tensor.clone();
            threads.spawn(move || assert_eq!(clone.as_bytes().unwrap(), [value - 1; 64]));
        });
        tensor.as_slice_mut().unwrap().fill(value);
    }
    assert_eq!((address(&tensor), tensor.into_vec::<u8>().unwrap()), (start, vec![3; 64]));
}

#[test]
fn a_size_that_the_caller_chose_fails_with_an_error_under_a_memory_cap() {
    const MANY: usize = 300_000;
    let (bytes, signed, mask) = (vec![0u8; 4 * MANY], vec![0i32; MANY], vec![true; MANY]);
    let (rows, long) = (vec![0usize; MANY], vec!["x".repeat(1000); 2000]);
    let column = batch! { "x" => &mask };
    let text = Tensor::from(&long[0]).broadcast(&[2000]).unwrap();
    let (mut texts, source) = (Tensor::zeros(DType::Str, &[2000]).unwrap(), Tensor::from(&long));
    let grid = Tensor::from([[1u8]]);
    let many = || std::iter::repeat_n(&column, MANY);

    ROOM.set(Some(1 << 20));
    let results: [Result<()>; 16] = [
        Tensor::from_slice(&[4 * MANY], &bytes).map(drop),
        Tensor::from_bytes(DType::F32, &[MANY], &bytes).map(drop),
        Tensor::from_slice(&[2000], &long).map(drop),
        text.to_contiguous().map(drop),
        text.to_vec::<String>().map(drop),
        text.gather(&rows[..2000]).map(drop),
        texts.assign(.., &source),
        column.index(&signed).map(drop),
        column.index(&mask).map(drop),
        grid.index((&rows, &rows)).map(drop),
        column.split(16).map(drop),
        Batch::cat(many()).map(drop),
        Batch::stack(many(), 0).map(drop),
        Batch::stack_padded(many().take(20_000)).map(drop),
        Batch::pad_sequences(many()).map(drop),
        Tensor::stack(std::iter::repeat_n(&grid, 20_000), 1).map(drop),
    ];
    ROOM.set(None);
    for (case, result) in results.iter().enumerate() {
        let kind = result.as_ref().map_err(|error| error.kind());
        assert!(matches!(kind, Err(ErrorKind::TooLarge { .. })), "case {case}: {kind:?}");
    }
    assert!(texts.as_slice::<String>().unwrap().iter().all(String::is_empty));
}
