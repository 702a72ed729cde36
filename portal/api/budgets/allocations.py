from decimal import Decimal

from django.db.models import QuerySet
from django_filters import rest_framework as filters
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, viewsets
from rest_framework.request import Request
from rest_framework.response import Response

from budgets import access, lookups, shares
from budgets.models import Allocation
from portal.api import fields
from portal.api.auth import actor


class AllocationSerializer(serializers.ModelSerializer[Allocation]):
    cluster = serializers.CharField()
    parent = serializers.CharField(allow_null=True)  # type: ignore[assignment]
    author = serializers.CharField()
    shares = serializers.SerializerMethodField()

    class Meta:
        model = Allocation
        fields = ["id", "cluster", "parent", "shares", "author", "reason", "starts_at"]

    def get_shares(self, allocation: Allocation) -> dict[str, Decimal]:
        return {share.budget.name: share.percent for share in allocation.shares.all()}


class NewAllocation(fields.Reason):
    cluster = serializers.CharField(required=False, allow_null=True)
    parent = serializers.CharField(allow_null=True, allow_blank=True, help_text="A path; null for the top level.")  # type: ignore[assignment]
    shares = serializers.DictField(child=fields.Percent(), help_text="By child's name. One left out gets 0.")


class AllocationFilter(filters.FilterSet):
    cluster = filters.CharFilter("cluster__name")
    parent = filters.CharFilter("parent__path")


class Allocations(viewsets.ReadOnlyModelViewSet[Allocation]):
    queryset = Allocation.objects.none()
    serializer_class = AllocationSerializer
    filterset_class = AllocationFilter

    def get_queryset(self) -> QuerySet[Allocation]:
        user = actor(self.request)
        rows = Allocation.objects.select_related("cluster", "parent", "author").prefetch_related("shares__budget")
        return rows if user.is_superuser else rows.filter(parent__in=access.visible(user))

    @extend_schema(request=NewAllocation)
    def create(self, request: Request) -> Response:
        """Set the shares of all of a parent's children at once."""
        user, body = actor(request), NewAllocation.read(request.data)
        cluster, parent = lookups.find_cluster(body.get("cluster")), lookups.find_parent(user, body["parent"])
        allocation = shares.allocate(user, cluster, parent, body["shares"], body["reason"])
        return Response(AllocationSerializer(allocation).data, status=201)
