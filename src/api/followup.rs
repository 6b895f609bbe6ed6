//! What a server does with an answer after its last report: it may capture it, and have the shadow
//! model judge it too. No client waits for either.

use std::sync::Arc;

use anyhow::{Context, Result};
use arc_swap::ArcSwap;

use super::Caller;
use super::shadow::Shadowing;
use crate::Settings;
use crate::capture::{self, Capture, Captures};
use crate::session::{Finished, Preparer, Request};
use crate::settings::{CaptureRates, Shadow};

pub struct Followup {
    captures: Option<Captures>,
    rates: ArcSwap<CaptureRates>,
    shadowing: Shadowing,
}

/// A request that was drawn for capture or for the shadow model, and so is kept until its answers
/// have ended.
pub struct Sampled {
    followup: Arc<Followup>,
    request: Arc<Request>,
    route: String,
    rates: CaptureRates,
    /// The share of the route's requests that are checked at all.
    checked_share: f64,
    /// An answer is captured if this is below its chance. Drawing it first spares most requests
    /// the copy.
    draw: f64,
    shadow: Option<Shadow>,
}

impl Followup {
    pub fn start(settings: &Settings) -> Result<Arc<Self>> {
        settings.check_capture(settings.capture_file.is_some())?;
        let captures = settings.capture_file.as_ref().map(|path| {
            Captures::start(path, settings.retention())
                .with_context(|| format!("cannot open {} (capture_file)", path.display()))
        });
        Ok(Arc::new(Self {
            captures: captures.transpose()?,
            rates: ArcSwap::from_pointee(settings.capture_rates()),
            shadowing: Shadowing::default(),
        }))
    }

    pub fn captures(&self) -> Result<&Captures, capture::Error> {
        self.captures.as_ref().ok_or(capture::Error::Off)
    }

    pub fn set_rates(&self, rates: CaptureRates) {
        self.rates.store(Arc::new(rates));
    }

    /// Waits until the captures so far are stored.
    pub async fn flush(&self) {
        if let Some(captures) = &self.captures {
            let _ = captures.with_store(|_| Ok(())).await;
        }
    }

    pub fn sample(
        self: &Arc<Self>,
        request: &mut Request,
        caller: &Caller,
        preparer: &Preparer,
    ) -> Option<Arc<Sampled>> {
        let (usual, route) = (**self.rates.load(), caller.route.as_deref());
        let (rates, draw) = (route.map_or(usual, |it| usual.of_route(it)), fastrand::f64());
        let shadow = preparer.registry.shadow().filter(|it| fastrand::f64() < it.sample_rate.0);
        // The review page shows the passage that bears on each flag.
        request.keeps_evidence = draw < rates.chance(true, shadow.is_some());
        (request.keeps_evidence || shadow.is_some()).then(|| {
            Arc::new(Sampled {
                followup: Arc::clone(self),
                request: Arc::new(request.clone()),
                route: caller.route_label(),
                rates,
                checked_share: route.map_or(1.0, |route| route.sample_rate.0),
                draw,
                shadow,
            })
        })
    }
}

impl Sampled {
    /// Returns at once.
    pub fn follow_up(self: &Arc<Self>, finished: Finished, preparer: &Preparer) {
        let Finished { answer, report } = finished;
        let (route, request) = (self.route.clone(), Arc::clone(&self.request));
        let capture = Arc::new(Capture { id: fastrand::u128(..), route, request, answer, report });
        // Feedback may come before the shadow's report, and must find the answer.
        if let Some((store, probability)) = self.drawn(&capture, false) {
            store.offer(Arc::clone(&capture), probability);
        }
        if let Some(shadow) = self.shadow.clone().filter(|it| it.of == capture.report.model) {
            tokio::spawn(Arc::clone(self).compare(shadow, capture, preparer.clone()));
        }
    }

    async fn compare(self: Arc<Self>, shadow: Shadow, capture: Arc<Capture>, preparer: Preparer) {
        let judged = self.followup.shadowing.judge(&shadow, &capture, &preparer);
        let Some(report) = judged.await else { return };
        let disagrees = report.spans.is_empty() != capture.report.spans.is_empty();
        let Some((store, probability)) = self.drawn(&capture, disagrees) else { return };
        if self.drawn(&capture, false).is_none() {
            store.offer(Arc::clone(&capture), probability);
        }
        store.offer_shadow(capture.id, report, probability);
    }

    /// If the answer is to be captured: where, and what its chance of that was.
    fn drawn(&self, capture: &Capture, shadow_disagrees: bool) -> Option<(&Captures, f64)> {
        let chance = self.rates.chance(!capture.report.spans.is_empty(), shadow_disagrees);
        let store = self.followup.captures.as_ref().filter(|_| self.draw < chance)?;
        Some((store, chance * self.checked_share))
    }
}
