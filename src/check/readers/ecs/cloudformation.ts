import { joinParts } from '../../files/interpolation.js'
import { Tree } from '../../files/tree.js'
import { Stack } from './stack.js'
import type { Task } from './task.js'

export function cloudFormationTasks(document: Tree): Task[] {
  // The Serverless Framework nests a template under `resources`.
  const template = document.get('Resources').exists ? document : document.get('resources')
  const resolve = intrinsicsOf(template)
  const stack = new Stack()
  for (const [label, resource] of template.get('Resources').entries()) {
    const type = /^AWS::(?:ECS|ElasticLoadBalancingV2)::(\w+)$/.exec(resource.get('Type').text ?? '')?.[1]
    if (type) add(stack, type, label, resource.get('Properties').replace(resolve))
  }
  return stack.link()
}

function add(stack: Stack, type: string, label: string, settings: Tree): void {
  if (type === 'TaskDefinition') {
    const [containers, compatibilities] = [
      settings.getAnyCase('ContainerDefinitions'),
      settings.getAnyCase('RequiresCompatibilities'),
    ]
    stack.tasks.set(label, { label, settings, containers, compatibilities })
  } else if (type === 'Service') {
    const providers = settings
      .getAnyCase('CapacityProviderStrategy')
      .items()
      .map((each) => each.getAnyCase('CapacityProvider'))
    const targets = settings
      .getAnyCase('LoadBalancers')
      .items()
      .filter((each) => each.exists)
    stack.services.push({
      settings,
      task: settings.getAnyCase('TaskDefinition'),
      capacity: [settings.getAnyCase('LaunchType'), ...providers],
      targets: targets.map((each) => ({
        at: each.at,
        container: each.getAnyCase('ContainerName'),
        group: each.getAnyCase('TargetGroupArn'),
      })),
    })
  } else if (type === 'TargetGroup') {
    stack.deregistrationDelays.set(
      label,
      attribute(settings.getAnyCase('TargetGroupAttributes'), 'deregistration_delay.timeout_seconds'),
    )
  } else if (type === 'LoadBalancer') {
    const idleTimeout = attribute(settings.getAnyCase('LoadBalancerAttributes'), 'idle_timeout.timeout_seconds')
    stack.balancers.set(label, { type: settings.getAnyCase('Type'), idleTimeout })
  } else if (type === 'Listener')
    stack.addForwarder(label, settings.getAnyCase('LoadBalancerArn'), settings.getAnyCase('DefaultActions'))
  else if (type === 'ListenerRule')
    stack.addForwarder(label, settings.getAnyCase('ListenerArn'), settings.getAnyCase('Actions'))
}

function attribute(list: Tree, key: string): Tree {
  const found =
    list.items().find((each) => each.getAnyCase('Key').text === key) ??
    list.items().find((each) => each.getAnyCase('Key').open)
  if (!found) return list.getAnyCase(key)
  return found.getAnyCase('Key').open ? found.getAnyCase('Key') : found.getAnyCase('Value')
}

/** Resolves `Ref` and `Sub` from the parameters' defaults. Every other function is unknown. */
function intrinsicsOf(template: Tree): (item: Tree) => Tree | undefined {
  const parameters = new Map(template.get('Parameters').entries())

  function ref(name: string, { position }: Tree): Tree {
    if (name === 'AWS::NoValue') return new Tree(position)
    const parameter = parameters.get(name)
    if (!parameter) return new Tree(position, { open: true, references: [name] })
    const { text, position: written } = parameter.get('Default')
    // The default of an SSM parameter is a name and not the value, and the default of a list is not one value.
    const isPlain = ['String', 'Number'].includes(parameter.get('Type').text ?? 'String')
    return isPlain && text !== undefined ? new Tree(written, { text }) : Tree.unknown(position)
  }

  function sub(text: string, item: Tree): Tree {
    const whole = /^\$\{([\w:]+)\}$/.exec(text)?.[1]
    if (whole) return ref(whole, item)
    const pieces = text.split(/\$\{([\w:.]+)\}/)
    const parts = pieces.map((piece, index) =>
      index % 2 ? { value: ref(piece, item), breaks: 0 } : piece.replaceAll('${!', '${'),
    )
    return joinParts(parts, item.position)
  }

  return (item) => {
    const long = item.entries().find(([key]) => key === 'Ref' || key.startsWith('Fn::'))
    const [name, operand] = item.tag ? [item.tag.slice(1), item] : [long?.[0].replace('Fn::', ''), long?.[1]]
    if (!operand) return item.text?.includes('{{resolve:') ? Tree.unknown(item.position) : undefined
    if (name === 'Ref' && operand.text) return ref(operand.text, item)
    if (name === 'Sub' && operand.text) return sub(operand.text, item)
    const resource = name === 'GetAtt' && (operand.items()[0] ?? operand).text?.split('.')[0]
    return new Tree(item.position, { open: true, references: resource ? [resource] : [] })
  }
}
