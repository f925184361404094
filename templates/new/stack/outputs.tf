# Another stack reads this with ${{ output('__NAME__.id') }}.
output "id" {
  value = terraform_data.this.id
}
