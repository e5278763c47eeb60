//! One change to a document, which may be MessagePack or plain words.

use rmpv::Value;

/// What an edit changes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Document {
    /// The replay's.
    Metadata,
    /// The blob that says what the replay was built with.
    Settings,
    /// Any of the replay's blobs, counted round and round.
    Blob(usize),
    /// The stream's state.
    Stream,
    /// A directory's manifest, or the table of one file.
    Contents,
}

#[derive(Clone, Copy)]
pub(super) struct Edit {
    pub(super) document: Document,
    place: usize,
    operation: u8,
    operand: u8,
}

impl Edit {
    pub(super) const LEN: usize = 5;

    pub(super) fn new(&[choice, low, high, operation, operand]: &[u8; Self::LEN]) -> Self {
        let document = match choice % 16 {
            0..4 => Document::Metadata,
            4..6 => Document::Settings,
            place @ 6..14 => Document::Blob(usize::from(choice / 16 * 8 + (place - 6))),
            14 => Document::Stream,
            _ => Document::Contents,
        };
        Self { document, place: u16::from_le_bytes([low, high]).into(), operation, operand }
    }

    pub(super) fn apply(self, bytes: &mut Vec<u8>) {
        let (at, mut rest) = (self.place % bytes.len().max(1), &bytes[..]);
        let tree = rmpv::decode::read_value(&mut rest).ok();
        let tree = tree.filter(|tree| rest.is_empty() && (tree.is_map() || tree.is_array()));
        match (self.operation, tree) {
            (0, _) => {}
            (1, _) => bytes.truncate(at),
            (2, _) => bytes.insert(at, self.operand),
            (3, _) => bytes.extend([0; 8]),
            (4..16, _) => bytes.iter_mut().skip(at).take(1).for_each(|byte| *byte = self.operand),
            (_, Some(mut tree)) => {
                let mut before = self.place % count(&mut tree);
                self.change(nth(&mut tree, &mut before).expect("it was counted"));
                bytes.clear();
                rmpv::encode::write_value(bytes, &tree).expect("writing to memory");
            }
            (_, None) => {
                if let Some(word) = bytes.as_chunks_mut().0.get_mut(at / 8) {
                    *word = self.number(u64::from_le_bytes(*word)).to_le_bytes();
                }
            }
        }
    }

    fn change(self, node: &mut Value) {
        let operand = usize::from(self.operand);
        match node {
            _ if self.operation == 16 => *node = Value::Nil,
            Value::Boolean(flag) => *flag ^= true,
            Value::Integer(old) => {
                let new = self.number(old.as_u64().unwrap_or(old.as_i64().unwrap_or(0) as u64));
                *node = if self.operation < 128 { new.into() } else { (new as i64).into() };
            }
            Value::F64(old) => *old = f64::from_bits(self.number(old.to_bits())),
            Value::Binary(bytes) => self.apply(bytes),
            Value::Array(items) if !items.is_empty() => {
                let at = operand % items.len();
                match self.operation % 4 {
                    0 => _ = items.remove(at),
                    1 => items.insert(at, items[at].clone()),
                    2 => items.swap(0, at),
                    _ => items.truncate(at),
                }
            }
            Value::Array(items) => items.push(vec![Value::from(0), operand.into()].into()),
            Value::Map(fields) if !fields.is_empty() => _ = fields.remove(operand % fields.len()),
            _ => {
                let words = ["open", "steps", "items", "nothing", "u8", "f64", "str", "bool"];
                *node = words.get(operand).map_or(operand.into(), |&word| word.into());
            }
        }
    }

    fn number(self, old: u64) -> u64 {
        let (small, bit) = (u64::from(self.operand), 1 << (self.operand % 64));
        let floats = [f64::NAN, f64::INFINITY, f64::MAX, f64::MIN_POSITIVE, 5e-324, -1.0, -0.0];
        match self.operation % 8 {
            0 => small,
            1 => old.wrapping_add(small % 4 + 1),
            2 => old.wrapping_sub(small % 4 + 1),
            3 => old ^ bit,
            4 => bit,
            5 => bit - 1,
            6 => !small,
            _ => floats[small as usize % floats.len()].to_bits(),
        }
    }
}

fn children(node: &mut Value) -> Vec<&mut Value> {
    match node {
        Value::Array(items) => items.iter_mut().collect(),
        Value::Map(fields) => fields.iter_mut().map(|(_, value)| value).collect(),
        _ => Vec::new(),
    }
}

fn count(node: &mut Value) -> usize {
    1 + children(node).into_iter().map(count).sum::<usize>()
}

/// The node that has this many `before` it, parents first.
fn nth<'a>(node: &'a mut Value, before: &mut usize) -> Option<&'a mut Value> {
    let Some(fewer) = before.checked_sub(1) else { return Some(node) };
    *before = fewer;
    children(node).into_iter().find_map(|child| nth(child, before))
}
