"""This replica's checks, for `doctor`."""

from fastapi import APIRouter

router = APIRouter(tags=["cluster"])
