"""A backup from this replica's memory."""

from fastapi import APIRouter

router = APIRouter(tags=["cluster"])
