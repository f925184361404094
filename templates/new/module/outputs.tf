output "id" {
  value = terraform_data.this.id
}
