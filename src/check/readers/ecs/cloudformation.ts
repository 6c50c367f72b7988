import { joinParts } from '../../files/interpolation.js'
import type { Item } from '../../files/item.js'
import { Value } from '../../files/value.js'
import { Stack } from './stack.js'
import type { Task } from './task.js'

export function cloudFormationTasks(document: Item): Task[] {
  // The Serverless Framework nests a template under `resources`.
  const template = document.get('Resources').exists ? document : document.get('resources')
  const resolve = intrinsicsOf(template)
  const stack = new Stack()
  for (const [label, resource] of template.get('Resources').entries()) {
    const type = /^AWS::(?:ECS|ElasticLoadBalancingV2)::(\w+)$/.exec(resource.get('Type').text ?? '')?.[1]
    if (type) add(stack, type, label, Value.of(resource.get('Properties'), resolve))
  }
  return stack.link()
}

function add(stack: Stack, type: string, label: string, settings: Value): void {
  if (type === 'TaskDefinition') {
    const [containers, compatibilities] = [
      settings.get('ContainerDefinitions'),
      settings.get('RequiresCompatibilities'),
    ]
    stack.tasks.set(label, { label, settings, containers, compatibilities })
  } else if (type === 'Service') {
    const providers = settings
      .get('CapacityProviderStrategy')
      .items()
      .map((each) => each.get('CapacityProvider'))
    const targets = settings
      .get('LoadBalancers')
      .items()
      .filter((each) => each.exists)
    stack.services.push({
      settings,
      task: settings.get('TaskDefinition'),
      capacity: [settings.get('LaunchType'), ...providers],
      targets: targets.map((each) => ({
        at: each.at,
        container: each.get('ContainerName'),
        group: each.get('TargetGroupArn'),
      })),
    })
  } else if (type === 'TargetGroup') {
    stack.deregistrationDelays.set(
      label,
      attribute(settings.get('TargetGroupAttributes'), 'deregistration_delay.timeout_seconds'),
    )
  } else if (type === 'LoadBalancer') {
    const idleTimeout = attribute(settings.get('LoadBalancerAttributes'), 'idle_timeout.timeout_seconds')
    stack.balancers.set(label, { type: settings.get('Type'), idleTimeout })
  } else if (type === 'Listener')
    stack.addForwarder(label, settings.get('LoadBalancerArn'), settings.get('DefaultActions'))
  else if (type === 'ListenerRule') stack.addForwarder(label, settings.get('ListenerArn'), settings.get('Actions'))
}

function attribute(list: Value, key: string): Value {
  const found =
    list.items().find((each) => each.get('Key').text === key) ?? list.items().find((each) => each.get('Key').open)
  if (!found) return list.get(key)
  return found.get('Key').open ? found.get('Key') : found.get('Value')
}

/** Resolves `Ref` and `Sub` from the parameters' defaults. Every other function is unknown. */
function intrinsicsOf(template: Item): (item: Item) => Value | undefined {
  const parameters = new Map(template.get('Parameters').entries())

  function ref(name: string, { at }: Item): Value {
    if (name === 'AWS::NoValue') return new Value(at)
    const parameter = parameters.get(name)
    if (!parameter) return new Value(at, { open: true, references: [name] })
    const { text, at: written } = parameter.get('Default')
    // The default of an SSM parameter is its name, and that of a list is not one value.
    const isPlain = ['String', 'Number'].includes(parameter.get('Type').text ?? 'String')
    return isPlain && text !== undefined ? new Value(written, { text }) : Value.unknown(at)
  }

  function sub(text: string, item: Item): Value {
    const whole = /^\$\{([\w:]+)\}$/.exec(text)?.[1]
    if (whole) return ref(whole, item)
    const pieces = text.split(/\$\{([\w:.]+)\}/)
    const parts = pieces.map((piece, index) =>
      index % 2 ? { value: ref(piece, item), breaks: 0 } : piece.replaceAll('${!', '${'),
    )
    return joinParts(parts, item.at)
  }

  return (item) => {
    const long = item.entries().find(([key]) => key === 'Ref' || key.startsWith('Fn::'))
    const [name, operand] = item.tag ? [item.tag.slice(1), item] : [long?.[0].replace('Fn::', ''), long?.[1]]
    if (!operand) return item.text?.includes('{{resolve:') ? Value.unknown(item.at) : undefined
    if (name === 'Ref' && operand.text) return ref(operand.text, item)
    if (name === 'Sub' && operand.text) return sub(operand.text, item)
    const resource = name === 'GetAtt' && (operand.items()[0] ?? operand).text?.split('.')[0]
    return new Value(item.at, { open: true, references: resource ? [resource] : [] })
  }
}
