// biome-ignore-all lint/suspicious/noTemplateCurlyInString: these are Terraform's interpolations
import { expect, test } from 'vitest'
import { runCheck } from '../../src/check/check.js'
import { readWorkloads } from '../../src/check/read.js'
import { folderOf, repositoryOf } from './support.js'

const read = (t, text, files = {}) => readWorkloads(repositoryOf(t, { 'main.tf': text, ...files }))
const task = (timeout) => `resource "aws_ecs_task_definition" "api" {
  container_definitions = jsonencode([{ name = "api", stopTimeout = ${timeout} }])
}
`
const brief = ({ grace }) => (grace.how === 'unknown' ? 'unknown' : `${grace.how} ${grace.value / 1000}`)

const VARIABLES = `variable "none" { default = null }
variable "plain" { default = { Stop = 200, none = null } }
variable "typed" {
  type = map(object({ stop = optional(number, 60), none = optional(number) }))
  default = { api = {} }
}`

test.for([
  ['lookup({ PROD = 200 }, "prod", 40)', 'stated 40'],
  ['lookup(var.plain, "Stop", 40)', 'stated 200'],
  ['lookup(var.plain, "none", 200)', 'default 30'],
  ['try(var.none, 200)', 'default 30'],
  ['try(var.plain.none, 200)', 'default 30'],
  ['try(var.plain.stop, 40)', 'stated 40'],
  ['try(var.none.stop, [1][1], 40)', 'stated 40'],
  ['try(coalesce(var.none), merge(var.plain.other, {}), 40)', 'stated 40'],
  ['try([var.plain.other], [40])[0]', 'unknown'],
  ['try(var.unset.stop, 200)', 'unknown'],
  ['coalesce(var.none, 40)', 'stated 40'],
  ['lookup(var.typed.api, "stop", 200)', 'stated 60'],
  ['try(var.typed["api"].none, 200)', 'default 30'],
])('a timeout of %s is %s', async ([timeout, expected], t) => {
  expect((await read(t, task(timeout) + VARIABLES)).map(brief)).toEqual([expected])
})

test('a variable that is not nullable takes its default in place of null', async (t) => {
  const found = await read(t, 'module "a" {\nsource = "./app"\nstop = null\n}', {
    'app/main.tf': `${task('var.stop')}variable "stop" {\ndefault = 90\nnullable = false\n}`,
  })
  expect(found.map(brief)).toEqual(['stated 90'])
})

const service = (version, container, more = '') => `module "shop" {
  source = "terraform-aws-modules/ecs/aws//modules/service"
  version = "${version}"
  container_definitions = { api = ${container} }
  ${more}
}`

test.for([
  ['~> 5.6', '{}', '', 'default 120'],
  ['>= 5', '{}', '', 'default 120'],
  ['~> 5.6', '{ stop_timeout = 40 }', '', 'stated 40'],
  ['>= 5', '{ stop_timeout = 40 }', '', 'stated 40'],
  ['>= 5', '{ stopTimeout = 40 }', '', 'stated 40'],
  ['6.1.0', '{ stopTimeout = 40 }', '', 'stated 40'],
  ['5.12.1', '{ stopTimeout = 40 }', '', 'default 120'],
  ['~> 6.0', '{ stop_timeout = 40 }', '', 'default 120'],
  ['~> 6.0', '{ stopTimeout = null }', '', 'default 120'],
  ['~> 5.6', '{ stop_timeout = null }', '', 'unknown'],
  ['~> 5.6', 'var.unset', '', 'unknown'],
  ['~> 5.6', '{}', 'container_definition_defaults = { stop_timeout = 50 }', 'stated 50'],
  ['~> 5.6', '{}', 'container_definition_defaults = var.unset', 'unknown'],
])(
  'the community ECS module %s gives %s %s a grace period that is %s',
  async ([version, container, more, grace], t) => {
    const found = await read(t, service(version, container, more))
    expect(found.map(brief)).toEqual([grace])
    expect(found).toMatchObject([{ name: 'api', fargate: true }])
  },
)

test("the community ECS module's init, its switches and a timeout that it drops are known", async (t) => {
  const containers = '{ stop_timeout = 40 }, off = { create = false }'
  expect(await read(t, service('~> 6.0', containers, 'enable_execute_command = true'))).toMatchObject([
    { misplaced: [{ key: 'stop_timeout' }], containers: [{ init: { line: 5 } }] },
  ])
})

test.for([
  ['git::https://example.com/acme/platform.git//modules/ecs/app', 1],
  ['acme/fargate-service/aws', 1],
  ['acme/ecs-cluster/aws', 0],
  ['acme/specs/aws', 0],
  ['terraform-aws-modules/ecs/aws', 0],
  ['./modules/ecs', 0],
])('a module from %s is listed as skipped %i times', async ([source, count], t) => {
  const repository = repositoryOf(t, { 'main.tf': `module "shop" {\n  source = "${source}"\n}\n` })
  await readWorkloads(repository)
  expect(repository.skipped.filter(({ reason }) => reason.includes('terraform show -json'))).toHaveLength(count)
})

test("a shared module's container with a computed name is named for its caller, and so linked", async (t) => {
  const call = (name, source) => `module "${name}" {\n  source = "${source}"\n}\n`
  const workloads = await read(t, call('billing', './modules/service'), {
    'infra/shop/service/main.tf': call('service', '../../../modules/service'),
    'modules/service/main.tf': task(30).replace('"api" {', '"app" {').replace('"api"', 'var.name'),
    'shop/Dockerfile': 'FROM python:3\nCMD ["gunicorn", "a"]',
    'app/Dockerfile': 'FROM python:3\nCMD ["uvicorn", "a"]',
    'site/Dockerfile': 'FROM nginx',
  })
  const deployed = workloads.filter(({ platform }) => platform === 'ecs')
  expect(Object.fromEntries(deployed.map(({ name, containers }) => [name, containers[0].app?.kind]))).toStrictEqual({
    billing: undefined,
    shop: 'gunicorn',
  })
})

test.for([
  ['~> 5.6', 'stop_timeout', 'stopTimeout'],
  ['~> 6.0', 'stopTimeout', 'stop_timeout'],
  ['>= 5', 'stop_timeout', undefined],
  ['>= 5', 'stopTimeout', undefined],
])('the fixes for the community ECS module %s say %s', async ([version, key, dropped], t) => {
  const fixes = async (settings) => {
    const { findings } = await runCheck({ cwd: folderOf(t, { 'main.tf': service(version, `{ ${settings} }`) }) })
    return findings.map(({ fix }) => fix)
  }
  const command = 'command = ["gunicorn", "--graceful-timeout=50", "a:app"]'
  expect(await fixes(`${key} = 200`)).toEqual([expect.stringContaining(`Set ${key} between`)])
  expect(await fixes(`${key} = 10, ${command}`)).toEqual([expect.stringContaining(`Set ${key}: `)])
  if (dropped) expect(await fixes(`${dropped} = 10`)).toEqual([expect.stringMatching(`\\.${key}\\.$`)])
})
