"""Makes NetBox's schema and two accounts, and prints their tokens as JSON."""
import json

import django
from django.apps import apps
from django.conf import settings
from django.core.management import call_command
from django.db import connection

django.setup()
with connection.cursor() as cursor:
    cursor.execute("create extension ltree")
    cursor.execute("create collation natural_sort (provider=icu, locale='und-u-kn-true')")
# Replaying the migrations would take ten minutes, so the tables are made straight from the models.
settings.MIGRATION_MODULES = {app.label: None for app in apps.get_app_configs()}
call_command("migrate", run_syncdb=True, verbosity=0)

from core.models import ObjectType
from users.models import ObjectPermission, Token, User

admin = User.objects.create_superuser("admin")
limited = User.objects.create_user("ipledger")


def permit(name, actions, models, constraints=None):
    permission = ObjectPermission.objects.create(name=name, actions=actions, constraints=constraints)
    permission.object_types.set(ObjectType.objects.filter(model__in=models))
    permission.users.add(limited)


# These two are the permissions that docs/netbox.md asks for.
permit("read", ["view"], ["ipaddress", "iprange", "prefix", "vrf", "tag"])
permit("mirror", ["add", "change", "delete"], ["ipaddress", "prefix"], {"tags__slug": "ipledger"})


def token_of(user):
    token = Token(user=user)
    token.save()
    return {"id": token.id, "text": f"nbt_{token.key}.{token.token}"}


print(json.dumps({"admin": token_of(admin), "limited": token_of(limited), "spare": token_of(limited)}))
