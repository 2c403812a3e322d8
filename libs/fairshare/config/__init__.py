"""What operators configure: the policy, job types and tenants."""
