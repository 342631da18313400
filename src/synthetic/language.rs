//! The languages, their shares of the traffic, and made-up words in their scripts.

use fastrand::Rng;

pub struct Language {
    pub code: &'static str,
    pub name: &'static str,
    /// Percent of all events.
    pub share: u32,
    script: Script,
}

/// A syllable is one onset and one rime.
struct Script {
    onsets: &'static str,
    rimes: &'static str,
    space: &'static str,
    stop: &'static str,
    direction: &'static str,
}

impl Script {
    const fn new(onsets: &'static str, rimes: &'static str) -> Self {
        Self { onsets, rimes, space: " ", stop: ". ", direction: "ltr" }
    }

    const fn rtl(self) -> Self {
        Self { direction: "rtl", ..self }
    }

    const fn unspaced(self, stop: &'static str) -> Self {
        Self { space: "", stop, ..self }
    }
}

#[rustfmt::skip]
pub static LANGUAGES: [Language; 15] = [
    Language::new("en", "English", 35, Script::new("bdfghlmnprstvw", "a e i o u or en al ith")),
    Language::new("de", "German", 10, Script::new("bdfgklmnrstwz", "a e i o ä ö ü en ach oß")),
    Language::new("fr", "French", 9, Script::new("bcdfjlmnprstv", "a e i é è ou on eau oi")),
    Language::new("ja", "Japanese", 8, Script::new("かさたなはまらカタミル山川", "い う ん り の ン ト").unspaced("。")),
    Language::new("ru", "Russian", 8, Script::new("бвгдзклмнпрст", "а е и о у ы я ов ин")),
    Language::new("es", "Spanish", 8, Script::new("bcdglmnprstv", "a e i o u á ó ía eño")),
    Language::new("zh", "Chinese", 5, Script::new("山水木石云风星田林河青白", "原 光 谷 叶 泉 岭 羽 舟").unspaced("。")),
    Language::new("pl", "Polish", 3, Script::new("bcdkłmnprswż", "a e i o y ą ę ów ość")),
    Language::new("ar", "Arabic", 3, Script::new("بتجدرسفقلمن", "ا و ي ال ون ير").rtl()),
    Language::new("ko", "Korean", 3, Script::new("가나다라마바사자하", "루 미 온 솔 림 누 별")),
    Language::new("vi", "Vietnamese", 2, Script::new("bcđhlmnstvx", "a ơ ư ế ộ ành ương")),
    Language::new("he", "Hebrew", 2, Script::new("בגדזלמנסקרשת", "א ו י ה ור יל").rtl()),
    Language::new("hi", "Hindi", 2, Script::new("कगचजतदनपबमरलस", "ा ि ी ु े ो")),
    Language::new("el", "Greek", 1, Script::new("βγδθκλμνπρστ", "α ε ι ο ω ά ή ου")),
    Language::new("th", "Thai", 1, Script::new("กคงจดตนบปมรลส", "า ิ ี ุ ู าน อง").unspaced(" ")),
];

/// Picks an index into [`LANGUAGES`], weighted by each language's share.
pub fn draw(rng: &mut Rng) -> usize {
    let ticket = rng.u32(..100);
    let mut below = 0;
    for (index, language) in LANGUAGES.iter().enumerate() {
        below += language.share;
        if ticket < below {
            return index;
        }
    }
    0
}

impl Language {
    const fn new(code: &'static str, name: &'static str, share: u32, script: Script) -> Self {
        Self { code, name, share, script }
    }

    pub fn direction(&self) -> &'static str {
        self.script.direction
    }

    pub fn site(&self) -> String {
        format!("https://{}.wiki.example.org", self.code)
    }

    pub fn url(&self, title: &str) -> String {
        format!("{}/wiki/{}", self.site(), title.replace(' ', "_"))
    }
}

/// A language's words. Text reuses them, so that it compresses as prose does.
pub struct Vocabulary {
    script: &'static Script,
    words: Vec<String>,
}

impl Vocabulary {
    pub fn new(language: &'static Language, rng: &mut Rng) -> Self {
        let script = &language.script;
        let onsets: Vec<char> = script.onsets.chars().collect();
        let rimes: Vec<&str> = script.rimes.split(' ').collect();
        let word = |_| {
            let mut word = String::new();
            for _ in 0..rng.u32(2..=3) {
                word.push(*pick(rng, &onsets));
                word.push_str(pick::<&str>(rng, &rimes));
            }
            word
        };
        Self { script, words: (0..2000).map(word).collect() }
    }

    pub fn phrase(&self, rng: &mut Rng, max_words: u32) -> String {
        let words: Vec<&str> = (0..rng.u32(max_words.div_ceil(2)..=max_words))
            .map(|_| pick(rng, &self.words).as_str())
            .collect();
        words.join(self.script.space)
    }

    pub fn title(&self, rng: &mut Rng, max_words: u32) -> String {
        let phrase = self.phrase(rng, max_words);
        let mut chars = phrase.chars();
        let initial = chars.next().into_iter().flat_map(char::to_uppercase);
        initial.chain(chars).collect()
    }

    pub fn sentence(&self, rng: &mut Rng) -> String {
        self.title(rng, 10) + self.script.stop
    }
}

/// One of `items`, which must not be empty. Draws a `u32`, as `usize` draws differ by platform.
pub fn pick<'a, T>(rng: &mut Rng, items: &'a [T]) -> &'a T {
    &items[rng.u32(..items.len() as u32) as usize]
}
