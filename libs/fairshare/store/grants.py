"""Keeps a host's default grants off Fairshare's tables.

Some hosts grant each new table to the roles of an HTTP API. Postgres does not record whether a grant
came from such a default, so a table is cleared of them once, and any grant after that is an operator's.
The mark of a cleared table is its owner's right to pass on SELECT, which an owner has in any case. It is
kept among the grants, so a table that is restored without them is cleared again.
"""

from sqlalchemy import Connection, text

_RELATIONS = """
    WITH relations AS (
        SELECT oid, relowner, relnamespace, relacl,
            CASE relkind WHEN 'S' THEN 'SEQUENCE' ELSE 'TABLE' END AS kind
        FROM pg_class
        WHERE pg_has_role(relowner, 'USAGE') AND (
            oid = ANY(CAST(:tables AS text[])::regclass[])
            OR relkind = 'S' AND oid IN (
                SELECT objid FROM pg_depend
                WHERE classid = 'pg_class'::regclass AND refobjid = ANY(CAST(:tables AS text[])::regclass[])
            )
        )
    ),
    grants AS (
        SELECT r.*, g.*, CASE g.grantee WHEN 0 THEN 'PUBLIC' ELSE g.grantee::regrole::text END AS holder
        FROM relations r, aclexplode(relacl) g
    ),
    cleared AS (SELECT oid FROM grants WHERE grantee = relowner AND is_grantable)
"""

_FROM_DEFAULTS = f"""
    {_RELATIONS}
    SELECT holder, format(
        'REVOKE %s ON %s %s FROM %s CASCADE', string_agg(privilege_type, ', '), kind, oid::regclass, holder
    )
    FROM grants g
    WHERE oid NOT IN (SELECT oid FROM cleared) AND grantee <> relowner
        AND (grantee, privilege_type) IN (
            SELECT d.grantee, d.privilege_type FROM pg_default_acl, aclexplode(defaclacl) d
            WHERE defaclrole = g.relowner
                AND defaclobjtype = CASE g.kind WHEN 'SEQUENCE' THEN 'S' ELSE 'r' END
                -- The defaults of a schema that was made for Fairshare are meant for its tables.
                AND defaclnamespace IN (0, g.relnamespace)
                AND defaclnamespace IN (0, to_regnamespace('public'))
        )
        -- Services that run under a role of their own must not be cut off.
        AND NOT EXISTS (
            SELECT FROM pg_stat_activity
            WHERE (datname, application_name) = (current_database(), 'fairshare')
                AND NOT pg_has_role(usesysid, g.relowner, 'MEMBER')
                AND pg_has_role(usesysid, g.grantee, 'USAGE')
        )
    GROUP BY oid, kind, holder
"""

_MARKS = f"""
    {_RELATIONS}
    SELECT format('GRANT SELECT ON %s %s TO %s WITH GRANT OPTION', kind, oid::regclass, relowner::regrole)
    FROM relations WHERE oid NOT IN (SELECT oid FROM cleared)
"""

_OTHERS = f"{_RELATIONS} SELECT DISTINCT holder FROM grants WHERE grantee <> relowner ORDER BY 1"


def revoke_default_grants(connection: Connection, tables: list[str]) -> list[str]:
    """Returns what the operator should be told, as sentences."""
    arguments = {"tables": tables}
    revocations = connection.execute(text(_FROM_DEFAULTS), arguments).all()
    marks = connection.scalars(text(_MARKS), arguments).all()
    for statement in [*(statement for _, statement in revocations), *marks]:
        connection.exec_driver_sql(statement)
    notes = []
    if holders := sorted({holder for holder, _ in revocations}):
        notes.append(
            f"Revoked the default grants on Fairshare's tables from {', '.join(holders)}. "
            "A grant that you make now stays."
        )
    if others := connection.scalars(text(_OTHERS), arguments).all():
        notes.append(f"Other roles with grants on Fairshare's tables: {', '.join(others)}.")
    return notes
