//! The card's own queue pairs.

use devmpi_verbs::{Card, card_for, has_card};
use kernel_sim::open::Options;
use kernel_sim::queue_pair::{Adapter, Settings, conformance};

fn card() -> Card {
    Card::open(&Options::default()).unwrap()
}

#[test]
fn it_conforms() {
    conformance::run(conformance::CHECKS, [&mut card(), &mut card()], &mut || {});
}

#[test]
fn it_prefers_roce_v2_over_ipv4_and_says_that_it_is_emulated() {
    assert!(has_card());
    let settings = card().settings();
    for (name, value) in [
        ("card", "rxe0"),
        ("gid", "::ffff:192.0.2.1"),
        ("emulated", "true"),
    ] {
        assert!(settings.contains(&(name, value.into())), "{settings:?}");
    }
}

#[test]
fn an_address_names_its_card() {
    let card_for = |address: &str| card_for(address.parse().unwrap());
    assert_eq!(card_for("192.0.2.1"), Ok(("rxe0".into(), 1, Some(1))));
    assert!(card_for("127.0.0.1").unwrap_err().0.contains("no card has"));
}

#[test]
fn settings_beyond_the_card_are_refused_by_name() {
    let fine = Settings::default;
    for (settings, name) in [
        (
            Settings {
                mtu: 4096,
                ..fine()
            },
            "MTU",
        ),
        (
            Settings {
                inline: Some(1 << 20),
                ..fine()
            },
            "inline",
        ),
        (
            Settings {
                reads: 255,
                ..fine()
            },
            "reads",
        ),
        (
            Settings {
                send_depth: 1 << 30,
                ..fine()
            },
            "send depth",
        ),
        (
            Settings {
                count: 1000,
                ..fine()
            },
            "completions",
        ),
        (
            Settings {
                partition: Some(9),
                ..fine()
            },
            "partition",
        ),
        (
            Settings {
                multicast: true,
                ..fine()
            },
            "UD",
        ),
    ] {
        let error = card().open(&settings, &[]).unwrap_err();
        assert!(error.0.contains(name), "{error}");
    }
}
