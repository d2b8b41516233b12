//! The checker: its patterns, and its diagnosis of each kind of damage.

use measure::Side;
use measure::check::{Checker, Damage, Kind, Series};

fn series(size: usize) -> Series {
    Series {
        seed: 77,
        from: Side::Server,
        pair: 0,
        size,
        ready: None,
    }
}

fn message(series: Series, number: u64) -> Vec<u8> {
    let mut message = vec![0; series.size];
    Checker::default().fill(series, number, (&mut message[..]).into());
    message
}

fn check(series: Series, number: u64, message: &[u8]) -> Option<Box<Damage>> {
    (Checker::default().check(series, number, message.into())).err()
}

#[test]
fn fills_cycle_as_dtests_do() {
    let middles = (0..4).map(|number| message(series(64), number)[8..].to_vec());
    assert!(middles.eq([0, 0xff, 0x55, 0xaa].map(|fill| vec![fill; 56])));
    let random = message(series(64), 4);
    assert!(random[8..].iter().any(|&byte| byte != random[8]));
}

#[test]
fn a_flip_of_any_byte_is_found_where_it_is() {
    for (size, number) in [(1, 0), (7, 1), (64, 2), (201, 3), (8200, 4)] {
        let (series, mut message) = (series(size), message(series(size), number));
        assert!(check(series, number, &message).is_none());
        for offset in (0..size).filter(|at| *at < 300 || size - at < 20) {
            message[offset] ^= 0x10;
            let damage = check(series, number, &message).unwrap();
            assert_eq!((damage.offset, damage.kind), (offset, Kind::Flipped));
            assert_eq!(damage.expected[0] ^ damage.received[0], 0x10);
            message[offset] ^= 0x10;
        }
    }
}

#[test]
fn stale_shifted_and_short_messages_are_told_apart_under_every_fill() {
    let series = series(40_000);
    for number in 5..10 {
        let sent = message(series, number);
        let diagnose = |message: &[u8]| {
            let damage = check(series, number, message).unwrap();
            (damage.offset, damage.kind)
        };
        let replace = |block: &[u8]| [&sent[..20_480], block, &sent[20_480 + 256..]].concat();
        // Five messages earlier, the fill was the same.
        let old = &message(series, number - 5)[20_480..][..256];
        assert_eq!(
            diagnose(&replace(old)),
            (20_480, Kind::Stale(Some(number - 5)))
        );
        assert_eq!(diagnose(&replace(&[0; 256])), (20_480, Kind::Stale(None)));
        assert_eq!(
            diagnose(&replace(&sent[4096..][..256])),
            (20_480, Kind::Shifted(4096))
        );
        // These lie across two of the checker's pieces.
        assert_eq!(
            diagnose(&replace(&sent[8190..][..256])),
            (20_480, Kind::Shifted(8190))
        );
        assert_eq!(
            diagnose(&[&sent[3..], &[1, 2, 3]].concat()),
            (0, Kind::Shifted(3))
        );
        assert_eq!(diagnose(&sent[..39_999]), (39_999, Kind::Short(39_999)));
    }
}

#[test]
fn an_echo_or_another_seed_does_not_pass() {
    let (ours, from) = (series(100), Side::Client);
    assert!(check(ours, 0, &message(Series { from, ..ours }, 0)).is_some());
    assert!(check(ours, 0, &message(Series { seed: 78, ..ours }, 0)).is_some());
}
