import { expect, test } from 'vitest'
import { runCheck } from '../../src/check/check.js'
import { folderOf } from './support.js'

const check = (t, document) => runCheck({ cwd: folderOf(t, { 'shown.json': JSON.stringify(document) }) })
const containers = (stopTimeout) => JSON.stringify([{ name: 'api', stopTimeout }], null, 2)

function resource(address, values, more = {}) {
  const [, type, name] = /(aws_\w+)\.(\w+)/.exec(address)
  return { address, mode: 'managed', type, name, values, ...more }
}

const stateOf = (task_definition) => ({
  format_version: '1.0',
  values: {
    root_module: {
      resources: [
        resource('aws_lb.front', { arn: 'arn:lb', load_balancer_type: 'application', idle_timeout: 90 }),
        resource('aws_lb_listener.https', {
          arn: 'arn:listener',
          load_balancer_arn: 'arn:lb',
          default_action: [{ target_group_arn: 'arn:group' }],
        }),
        resource('aws_lb_target_group.all["api"]', { arn: 'arn:group', deregistration_delay: '15' }),
        resource('aws_lb_target_group.all["web"]', { arn: 'arn:other', deregistration_delay: '300' }),
        resource('data.aws_ecs_task_definition.live', { container_definitions: containers(1) }, { mode: 'data' }),
        resource('aws_ecs_task_definition.old', { container_definitions: containers(2) }, { deposed_key: 'a1' }),
      ],
      child_modules: [
        {
          resources: [
            resource('module.shop.aws_ecs_task_definition.this[0]', {
              arn: 'arn:task/shop:7',
              family: 'shop',
              revision: 7,
              container_definitions: containers(200),
            }),
            resource('module.shop.aws_ecs_service.this[0]', {
              task_definition,
              launch_type: 'FARGATE',
              load_balancer: [{ container_name: 'api', target_group_arn: 'arn:group' }],
            }),
          ],
        },
      ],
    },
  },
})

test.for(['arn:task/shop:7', 'arn:task/shop:12', 'shop:7', 'shop:12', 'shop'])(
  'a state links a service that runs %s',
  async (name, t) => {
    const { workloads, findings } = await check(t, stateOf(name))
    const route = { deregistrationDelay: { value: 15_000 }, idleTimeout: { value: 90_000 } }
    expect(workloads).toMatchObject([
      { name: 'api', fargate: true, grace: { value: 200_000 }, containers: [{ route }] },
    ])
    expect(findings.find(({ rule }) => rule === 'stop-timeout-range')).toMatchObject({ file: 'shown.json', line: 1 })
  },
)

test('a state is read from standard input', async (t) => {
  const { workloads } = await runCheck({ cwd: folderOf(t, {}), stdin: Buffer.from(JSON.stringify(stateOf('shop'))) })
  expect(workloads).toMatchObject([{ name: 'api', grace: { value: 200_000, at: { file: '<stdin>' } } }])
})

/** A plan that creates all of a module's resources, so that no ARN is known. */
function planOf(groupReferences, taskValues, taskUnknowns = {}) {
  const resources = [
    [resource('aws_ecs_task_definition.api[0]', { family: 'shop', ...taskValues }), taskUnknowns],
    [resource('aws_lb_target_group.all[0]', { deregistration_delay: '5' }), {}],
    [resource('aws_lb_target_group.all[1]', { deregistration_delay: '15' }), {}],
    [
      resource('aws_ecs_service.api', { launch_type: 'FARGATE', load_balancer: [{ container_name: 'api' }] }),
      { task_definition: true, load_balancer: [{ target_group_arn: true }] },
    ],
  ].map(([each, unknowns]) => [{ ...each, address: `module.app["a.b"].${each.address}` }, unknowns])
  const expressions = {
    task_definition: { references: ['aws_ecs_task_definition.api', 'count.index'] },
    load_balancer: [{ target_group_arn: { references: groupReferences } }],
  }
  return {
    format_version: '1.2',
    planned_values: { root_module: { child_modules: [{ resources: resources.map(([each]) => each) }] } },
    resource_changes: resources.map(([{ address, mode }, after_unknown]) => ({
      address,
      mode,
      change: { after_unknown },
    })),
    prior_state: stateOf('shop'),
    configuration: {
      root_module: {
        module_calls: { app: { module: { resources: [{ address: 'aws_ecs_service.api', expressions }] } } },
      },
    },
  }
}

test.for([
  [['aws_lb_target_group.all[1].arn', 'aws_lb_target_group.all[1]', 'aws_lb_target_group.all'], { value: 15_000 }],
  [['aws_lb_target_group.all', 'count.index'], { how: 'unknown' }],
  [['var.group'], { how: 'unknown' }],
])('a plan links what it has yet to create by the references %j', async ([references, deregistrationDelay], t) => {
  const { workloads } = await check(t, planOf(references, { container_definitions: containers(45) }))
  expect(workloads).toMatchObject([
    { fargate: true, grace: { value: 45_000 }, containers: [{ route: { deregistrationDelay } }] },
  ])
})

test('containers that a plan knows only after the apply are unknown, and take no default', async (t) => {
  const { workloads } = await check(t, planOf([], {}, { container_definitions: true }))
  expect(workloads).toMatchObject([{ name: 'shop', grace: { how: 'unknown' } }])
})

const refersTo = (...references) => ({ references })
const GROUP = 'aws_lb_target_group.all'
const TASK = 'aws_ecs_task_definition.api'

/** A plan with target groups in one module, and an instance of another module for each of them. */
function modularPlan(task_definition) {
  const instances = Object.entries({ a: '5', b: '15' }).flatMap(([key, deregistration_delay]) => [
    resource(`module.net.${GROUP}["${key}"]`, { deregistration_delay }),
    resource(`module.app["${key}"].${TASK}[0]`, { container_definitions: JSON.stringify([{ name: key }]) }),
    resource(`module.app["${key}"].aws_ecs_service.api`, { load_balancer: [{ container_name: key }] }),
  ])
  const after_unknown = { task_definition: true, load_balancer: [{ target_group_arn: true }] }
  const expressions = { task_definition, load_balancer: [{ target_group_arn: refersTo('var.group') }] }
  const net = { module: { outputs: { group: { expression: refersTo(`${GROUP}["b"].arn`, `${GROUP}["b"]`, GROUP) } } } }
  const app = {
    expressions: { group: refersTo('module.net.group', 'module.net') },
    module: { resources: [{ address: 'aws_ecs_service.api', expressions }] },
  }
  return {
    format_version: '1.2',
    planned_values: { root_module: { child_modules: [{ resources: instances }] } },
    resource_changes: instances
      .filter(({ type }) => type === 'aws_ecs_service')
      .map(({ address, mode }) => ({ address, mode, change: { after_unknown } })),
    configuration: { root_module: { module_calls: { net, app } } },
  }
}

const delaysOf = ({ workloads }) => workloads.map(({ containers }) => containers[0].route?.deregistrationDelay.value)

test.for([
  [[`${TASK}[0].family`, `${TASK}[0]`, TASK], 15_000],
  [['local.task'], 15_000],
  [['var.task'], undefined],
])('a plan links a service that runs %j through outputs and variables', async ([references, delay], t) => {
  expect(delaysOf(await check(t, modularPlan({ references })))).toEqual([delay, delay])
})

test('a plan pairs the instances that each.key names', async (t) => {
  const plan = JSON.parse(JSON.stringify(modularPlan(refersTo(TASK))).replaceAll('module.net.aws', 'aws'))
  plan.configuration.root_module.module_calls.app.expressions.group = refersTo(GROUP, 'each.key')
  expect(delaysOf(await check(t, plan))).toEqual([5000, 15_000])
})

test.for([
  [{ errored: true, complete: false }, [/failed/]],
  [{ errored: false, complete: false }, [/-target/]],
  [{ errored: false, complete: true }, []],
])('a plan with %j is listed if it may leave services out', async ([flags, reasons], t) => {
  const { workloads, skipped } = await check(t, { ...modularPlan(refersTo(TASK)), ...flags })
  expect(workloads).toHaveLength(2)
  expect(skipped.map(({ reason }) => reason)).toEqual(reasons.map((each) => expect.stringMatching(each)))
})
