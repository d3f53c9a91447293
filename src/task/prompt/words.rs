//! Word lists and filler, written by a model for this project.

use rand::RngExt;
use rand::seq::IndexedRandom;

use crate::seed::{self, Rng};
use rand::seq::SliceRandom;

pub const FILLER_LINE: &str =
    "Rain fell on the hills. The road ran east. A bell rang twice. The boats came home at dusk.";

macro_rules! word_list {
    ($($word:ident)*) => { &[$(stringify!($word)),*] };
}

/// Short and frequent, so that most tokenizers have each as one token.
pub const COMMON: &[&str] = word_list! {
    time year people way day man thing woman life child world school state family student group country problem hand
    part place case week company system program question work number night point home water room mother area money
    story fact month lot right study book eye job word business issue side kind head house service friend father power
    hour game line end member law car city name team minute idea body back parent face level office door health person
    art war history party result change morning reason girl moment air teacher force foot boy age music market sense
    plan interest voice light field paper space form event land table window color road tree north river stone
};

pub const ADJECTIVES: &[&str] = word_list! {
    amber ancient bitter black blue bold brave brief bright broad brown busy calm cheap chilly clean clever cloudy
    coarse cold copper crisp curly damp dark deep distant dry dusty eager early empty faint fancy fierce flat fond fresh
    frozen gentle giant glad golden grand green grey happy harsh heavy hidden hollow honest humble icy idle jolly keen
    large lazy level little lively lonely loose loud lucky merry mild modest muddy narrow neat nimble noble odd pale
    patient plain polite proud purple quick quiet rapid rare rough round royal rusty salty sandy sharp shiny silent
    silver simple sleepy slow smooth soft solid sour spare steady steep sticky stormy sturdy sunny sweet swift tall
    tender thick tidy tiny tough vast violet warm weary wide wild windy wise wooden yellow young
};

pub const NOUNS: &[&str] = word_list! {
    acorn anchor apple arrow badger banner barrel basket beacon beetle blanket bottle bridge bucket button cabin camel
    candle canyon carpet castle cellar cherry chimney circus cliff clock comet compass cottage crane curtain desert
    dolphin dragon drum eagle engine falcon feather fence ferry fiddle forest fountain garden glacier glove goose hammer
    harbor helmet heron island jacket jungle kettle kitten ladder lagoon lantern lemon lizard magnet mantle maple marble
    meadow mirror monkey mountain needle ocean orchard otter paddle palace parrot pebble pencil pepper piano pillow
    planet pocket pony puzzle rabbit raven ribbon rocket saddle sailor salmon shovel sparrow spider spoon stable statue
    summit tailor temple thimble tiger timber tower trumpet tulip tunnel turtle valley village violin wagon walnut
    weasel whistle willow winter wizard zebra
};

const VERBS: &[&str] = word_list! {
    carried followed found greeted guarded lifted mended moved noticed painted passed reached remembered sketched
    sheltered traded visited watched
};

pub fn pick(list: &[&'static str], rng: &mut Rng) -> &'static str {
    list.choose(rng).copied().unwrap_or_default()
}

/// A sentence of varied, meaningless prose.
pub fn sentence(rng: &mut Rng) -> String {
    let [a, b] = [(); 2].map(|()| pick(ADJECTIVES, rng));
    let [x, y, z] = [(); 3].map(|()| pick(NOUNS, rng));
    let verb = pick(VERBS, rng);
    match rng.random_range(0..4u32) {
        0 => format!("The {a} {x} {verb} the {y} beside the {b} {z}."),
        1 => format!("Long before the {z} grew {b}, one {x} had {verb} every {a} {y}."),
        2 => format!("Nobody knows why the {x} {verb} that {a} {y}."),
        _ => format!("When the {x} was {a}, the {b} {y} {verb} it near the {z}."),
    }
}

pub fn letters(count: usize, first: u8, rng: &mut Rng) -> String {
    (0..count)
        .map(|_| char::from(first + rng.random_range(0..26)))
        .collect()
}

/// A line that makes a prompt new to a prefix cache. Lone letters are one token each in nearly
/// every tokenizer, so all nonces are equally long.
pub fn nonce(seed: u64, purpose: &str) -> String {
    let letters = letters(8, b'a', &mut seed::rng(seed, &format!("nonce {purpose}")));
    letters
        .chars()
        .map(String::from)
        .collect::<Vec<_>>()
        .join(" ")
        + "\n\n"
}

/// What a prompt's twin begins with. It changes the first token and moves all the others, so that
/// their rounding falls otherwise.
pub fn title(seed: u64, purpose: &str) -> String {
    let mut rng = seed::rng(seed, &format!("title {purpose}"));
    let word = pick(
        &["Document", "Text", "Entry", "Record", "Item", "File"],
        &mut rng,
    );
    format!("{word} {}\n\n", rng.random_range(10_000..100_000u32))
}

/// Text that no measured prompt begins with.
pub fn warm_up_text(words: u64, purpose: &str) -> String {
    let mut rng = seed::rng(0, purpose);
    (0..words).fold("Warming up".to_owned(), |text, _| {
        text + " " + pick(COMMON, &mut rng)
    })
}

/// Puts the first few words of a random text in another order. The very first stays, since it has
/// no space before it.
pub fn shuffle_opening(text: &mut String, seed: u64, purpose: &str) {
    const SHUFFLED: usize = 12;
    let mut parts: Vec<&str> = text.splitn(SHUFFLED + 2, ' ').collect();
    let last = parts.len() - 1;
    if last > 1 {
        parts[1..last].shuffle(&mut seed::rng(seed, &format!("nonce {purpose}")));
    }
    *text = parts.join(" ");
}
