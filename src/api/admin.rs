//! The `Admin` service over gRPC.

mod listener;
pub mod review;

use std::num::NonZeroU32;
use std::sync::Arc;

use tonic::{Request, Response, Status};

pub use listener::bind;

use super::Verifier;
use super::instance::Instance;
use crate::checkpoint::ModelSpec;
use crate::engine::registry::{self, Listing, Registry};
use crate::proto::{
    DeleteCapturesRequest, DeleteCapturesResponse, ListModelsRequest, ListModelsResponse,
    LoadModelRequest, LoadModelResponse, Model, PromoteModelRequest, PromoteModelResponse,
    RollbackModelRequest, RollbackModelResponse, ShadowModelRequest, ShadowModelResponse,
    UnloadModelRequest, UnloadModelResponse, admin_server,
};
use crate::settings::Shadow;

pub struct Service {
    pub instance: Arc<Instance>,
}

impl Service {
    fn registry(&self) -> Result<&Arc<Registry>, Status> {
        let verifier = self.instance.verifier();
        verifier
            .map(Verifier::registry)
            .ok_or_else(|| Status::unavailable("the first models are still loading"))
    }
}

#[tonic::async_trait]
impl admin_server::Admin for Service {
    async fn load_model(
        &self,
        request: Request<LoadModelRequest>,
    ) -> Result<Response<LoadModelResponse>, Status> {
        let (registry, request) = (self.registry()?, request.into_inner());
        let given = |text: String| Some(text).filter(|text| !text.is_empty());
        let spec = ModelSpec {
            name: request.name,
            source: given(request.source)
                .ok_or_else(|| Status::invalid_argument("source is empty"))?,
            base_model: given(request.base_model),
            digest: given(request.digest),
            templates: given(request.templates).map(Into::into),
            template_language: given(request.template_language).map(Into::into),
            window: NonZeroU32::new(request.window),
            has_random_weights: false,
        };
        let listing = registry.load(spec, request.make_default).await.map_err(refusal)?;
        Ok(Response::new(LoadModelResponse { model: Some(describe(listing)) }))
    }

    async fn list_models(
        &self,
        _: Request<ListModelsRequest>,
    ) -> Result<Response<ListModelsResponse>, Status> {
        let registry = self.registry()?;
        let models = registry.list().into_iter().map(describe);
        Ok(Response::new(ListModelsResponse { models: models.collect() }))
    }

    async fn rollback_model(
        &self,
        request: Request<RollbackModelRequest>,
    ) -> Result<Response<RollbackModelResponse>, Status> {
        let registry = self.registry()?;
        let listing = registry.roll_back(request.into_inner().name).await.map_err(refusal)?;
        Ok(Response::new(RollbackModelResponse { model: Some(describe(listing)) }))
    }

    async fn unload_model(
        &self,
        request: Request<UnloadModelRequest>,
    ) -> Result<Response<UnloadModelResponse>, Status> {
        self.registry()?.unload(request.into_inner().name).await.map_err(refusal)?;
        Ok(Response::new(UnloadModelResponse {}))
    }

    async fn shadow_model(
        &self,
        request: Request<ShadowModelRequest>,
    ) -> Result<Response<ShadowModelResponse>, Status> {
        let ShadowModelRequest { name: model, of, sample_rate } = request.into_inner();
        let sample_rate = sample_rate.try_into().map_err(Status::invalid_argument)?;
        self.registry()?.set_shadow(Shadow { model, of, sample_rate }).await.map_err(refusal)?;
        Ok(Response::new(ShadowModelResponse {}))
    }

    async fn promote_model(
        &self,
        request: Request<PromoteModelRequest>,
    ) -> Result<Response<PromoteModelResponse>, Status> {
        let listing = self.registry()?.promote(request.into_inner().name).await.map_err(refusal)?;
        Ok(Response::new(PromoteModelResponse { model: Some(describe(listing)) }))
    }

    async fn delete_captures(
        &self,
        request: Request<DeleteCapturesRequest>,
    ) -> Result<Response<DeleteCapturesResponse>, Status> {
        let request_id = request.into_inner().request_id;
        if request_id.is_empty() {
            return Err(Status::invalid_argument("request_id is empty"));
        }
        let captures = self.instance.followup.captures()?;
        let deleted = captures.with_store(move |store| store.delete(&request_id)).await?;
        Ok(Response::new(DeleteCapturesResponse {
            deleted: deleted.try_into().unwrap_or(u32::MAX),
        }))
    }
}

fn describe(listing: Listing) -> Model {
    let Listing { detector, execution, .. } = &listing;
    Model {
        name: detector.name.clone(),
        source: detector.source.to_string(),
        digest: detector.digest.clone(),
        layout: detector.layout.name().into(),
        device: execution.devices.clone(),
        dtype: execution.dtype.into(),
        kernels: execution.kernels.clone(),
        fallbacks: execution
            .fallbacks()
            .map(|(kernel, cause)| format!("{kernel}: {cause}"))
            .collect(),
        open_streams: listing.open_streams.try_into().unwrap_or(u32::MAX),
        is_default: listing.is_default,
        is_retired: listing.is_retired,
        shadow_of: listing.shadow_of.unwrap_or_default(),
        previous_source: listing.previous_source.unwrap_or_default(),
    }
}

fn refusal(error: registry::Error) -> Status {
    let status = Status::from(error);
    tracing::warn!(cause = status.message(), "a change to the models failed");
    status
}
