//! Every packing loop against a plain list of the places that a random datatype covers.
#![allow(unsafe_code)]

use super::form::Form;
use super::layout::Places;
use crate::address::Address;
use rand::rngs::SmallRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};

/// A form, and the place of each byte that it packs. No place comes twice.
struct Model {
    form: Form,
    places: Vec<isize>,
}

impl Model {
    fn run(random: &mut SmallRng) -> Self {
        let longest = *[2, 8, 8, 8, 24, 70, 300, 2200].choose(random).unwrap();
        let size = random.random_range(1..=longest);
        let (form, places) = (Form::basic(size, 1), (0..size as isize).collect());
        Self { form, places }
    }

    fn random(random: &mut SmallRng, depth: u32) -> Self {
        if depth == 0 {
            return Self::run(random);
        }
        let of = Self::random(random, depth - 1);
        let count = of.random_count(random);
        match random.random_range(0..5) {
            0 => {
                let gap = random_gap(random);
                let form = of
                    .form
                    .resized(of.form.bounds.lower, of.form.extent() + gap);
                let form = form.unwrap();
                Self { form, ..of }
            }
            1 | 2 => of.repeat(count, of.random_stride(random)),
            3 => Self::join(random, &[of], count),
            _ => {
                let other_depth = random.random_range(0..depth);
                let members = [of, Self::random(random, other_depth), Self::run(random)];
                Self::join(random, &members, count.min(12))
            }
        }
    }

    fn random_count(&self, random: &mut SmallRng) -> usize {
        let most = *[3, 3, 20, 150].choose(random).unwrap();
        random.random_range(1..=most.min(1 + 5000 / self.places.len()))
    }

    fn random_stride(&self, random: &mut SmallRng) -> isize {
        (self.form.extent() + random_gap(random)) * [1, 1, 1, -1].choose(random).unwrap()
    }

    fn places_of(&self, count: usize, stride: isize) -> impl Iterator<Item = isize> {
        let starts = (0..count as isize).map(move |index| index * stride);
        starts.flat_map(|start| self.places.iter().map(move |place| start + place))
    }

    fn repeat(&self, count: usize, stride: isize) -> Self {
        let form = self.form.repeat(count, stride).unwrap();
        let places = self.places_of(count, stride).collect();
        Self { form, places }
    }

    fn join(random: &mut SmallRng, members: &[Self], count: usize) -> Self {
        let (longest, mut end) = (random.random_range(1..=2), random_gap(random));
        let mut blocks = Vec::from_iter((0..count).map(|_| {
            let (of, len) = (
                members.choose(random).unwrap(),
                random.random_range(1..=longest),
            );
            let at = end - of.form.bounds.lower;
            end += of.form.extent() * len as isize + random_gap(random);
            (of, len, at)
        }));
        if random.random_ratio(1, 4) {
            blocks.shuffle(random);
        }
        let form = Form::join(blocks.iter().map(|&(of, len, at)| (&of.form, len, at)));
        let places = blocks.iter().flat_map(|&(of, len, at)| {
            (of.places_of(len, of.form.extent())).map(move |place| at + place)
        });
        let (form, places) = (form.unwrap(), places.collect());
        Self { form, places }
    }
}

fn random_gap(random: &mut SmallRng) -> isize {
    let widest = *[0, 3, 8, 8, 70].choose(random).unwrap();
    random.random_range(0..=widest) as isize
}

/// Bytes between two pages that fault when they are touched.
struct Fenced(*mut u8);

impl Fenced {
    const LEN: usize = 8 << 20;
    /// A multiple of every page size.
    const FENCE: usize = 64 << 10;

    fn new() -> Self {
        let (len, flags) = (
            Self::LEN + 2 * Self::FENCE,
            libc::MAP_PRIVATE | libc::MAP_ANON,
        );
        // SAFETY: the mapping is new, and is never unmapped.
        unsafe {
            let all = libc::mmap(std::ptr::null_mut(), len, libc::PROT_NONE, flags, -1, 0);
            let start = all.wrapping_byte_add(Self::FENCE);
            let access = libc::PROT_READ | libc::PROT_WRITE;
            assert_eq!(libc::mprotect(start, Self::LEN, access), 0);
            Self(start.cast())
        }
    }

    /// A copy of `bytes` that touches one of the fences.
    fn hold(&mut self, bytes: &[u8], random: &mut SmallRng) -> &mut [u8] {
        // SAFETY: these are the bytes between the fences.
        let all = unsafe { std::slice::from_raw_parts_mut(self.0, Self::LEN) };
        let start = *[0, Self::LEN - bytes.len()].choose(random).unwrap();
        let held = &mut all[start..][..bytes.len()];
        held.copy_from_slice(bytes);
        held
    }
}

/// Copies a random stretch of a random array's packed stream. Nothing else may change.
fn check<const PACK: bool>(seed: u64, [for_array, for_packed]: &mut [Fenced; 2]) {
    let random = &mut SmallRng::seed_from_u64(seed);
    let model = Model::random(random, seed as u32 % 4);
    let (count, stride) = (model.random_count(random), model.random_stride(random));
    let places = Vec::from_iter(model.places_of(count, stride));
    let (lowest, highest) = (*places.iter().min().unwrap(), *places.iter().max().unwrap());
    let skip = random.random_range(0..places.len()) * random.random_range(0..2_usize);
    let end = random
        .random_range(skip..2 * places.len())
        .min(places.len());

    let mut expected = [(highest - lowest + 1) as usize, end - skip].map(|len| vec![0_u8; len]);
    expected.iter_mut().for_each(|it| random.fill(&mut it[..]));
    let array = for_array.hold(&expected[0], random);
    let packed = for_packed.hold(&expected[1], random);
    for (index, place) in places[skip..end].iter().enumerate() {
        let place = (place - lowest) as usize;
        match PACK {
            true => expected[1][index] = array[place],
            false => expected[0][place] = packed[index],
        }
    }
    let Form { layout, origin, .. } = model.form;
    let first = Address::of(&raw mut *array).offset(origin - lowest);
    let (places, stream) = (&Places::Every(stride), Address::of(&raw mut *packed));
    // SAFETY: the array has every place, and the stream has that length.
    unsafe { layout.copy_array::<PACK>(places, first, skip, stream, end - skip) };
    assert!(expected == [array, packed], "seed {seed}, packing: {PACK}");
}

fn check_many() {
    let mut memory = [Fenced::new(), Fenced::new()];
    for seed in 0..10_000 {
        check::<true>(seed, &mut memory);
        check::<false>(seed, &mut memory);
    }
}

#[test]
fn exactly_the_bytes_of_the_type_map_are_copied() {
    check_many();
}

#[test]
#[cfg(target_arch = "x86_64")]
fn exactly_those_bytes_are_copied_without_masks() {
    super::masked::IS_OFF.set(true);
    check_many();
}
