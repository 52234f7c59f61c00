blueprint:
  name: Scenewise notification
  description: >-
    Notifies a phone once for each object that a Scenewise camera sees, or that enters one of its
    zones, with that object's picture and a button that teaches the camera to ignore such things.
    Tapping it opens the event. Alerts that were missed during an outage come as one summary.
  domain: automation
  homeassistant:
    min_version: 2024.11.0
  input:
    alerts:
      name: Cameras, zones or lines
      description: >-
        For each camera, its "Alert" for the whole picture, or the alerts of its zones or lines.
      selector:
        entity:
          multiple: true
          filter:
            integration: mqtt
            domain: event
    phone:
      name: Phone
      selector:
        device:
          filter:
            integration: mobile_app
    only_labels:
      name: Only these labels
      description: Leave it empty for all. You can also type a label that you have taught.
      default: []
      selector:
        select:
          multiple: true
          custom_value: true
          options: [person, vehicle, animal, region, parcel]
    only_if:
      name: Only if
      description: For example, only while nobody is at home.
      default: []
      selector:
        condition:
    cool_down:
      name: Cool-down
      description: >-
        After five notifications in an hour, this long must pass between them. The app allows a
        phone 500 a day, and then stops all of Home Assistant's. With 5 minutes, a scene that is
        busy all day uses about 300. 0 turns it off.
      default: 5
      selector:
        number: {min: 0, max: 60, unit_of_measurement: minutes}
    media_folder:
      name: Media folder
      description: >-
        Home Assistant's "local" media folder. Change it only if you have set media_dirs, or run
        Home Assistant outside its own operating system and containers.
      default: /media
      selector:
        text:

mode: parallel
max: 200

triggers:
  - id: alert
    trigger: state
    entity_id: !input alerts
  - id: button
    trigger: event
    event_type: mobile_app_notification_action

variables:
  alerts: !input alerts
  devices: "{{ ([alerts] if alerts is string else alerts) | map('device_id') | select | unique | list }}"
  only_labels: !input only_labels
  media_folder: !input media_folder
  cool_down: !input cool_down
  wanted: "{{ only_labels | map('string') | map('trim') | map('lower') | list }}"
  # Each alert's run lasts an hour, so the number of runs is that of the last hour's notifications.
  is_busy: "{{ cool_down > 0 and this.attributes.current | default(0) >= 5 }}"
  button: "SCENEWISE_NOTHING/{{ this.entity_id }}/"

# Names are read from `trigger` where they are used: a variable would turn "007" into a number.
conditions:
  - or:
      - and:
          - condition: trigger
            id: button
          - "{{ (trigger.event.data.action | default('') | string).startswith(button) }}"
      - and:
          - condition: trigger
            id: alert
          - alias: It is news, not the last alert coming back after a restart
            condition: template
            value_template: >-
              {{ trigger.from_state is not none and trigger.to_state is not none
                 and trigger.from_state.state != 'unavailable'
                 and trigger.to_state.attributes.get('key')
                     not in [none, trigger.from_state.attributes.get('key')] }}
          - alias: It is a summary, or a wanted label after the cool-down
            condition: template
            value_template: >-
              {% set alert = trigger.to_state.attributes %}
              {% set since = as_timestamp(now()) - as_timestamp(this.attributes.last_triggered, 0) %}
              {{ 'missed' in alert
                 or ((not wanted or alert.label | lower in wanted or alert.kind in wanted)
                     and not (is_busy and since < 60 * cool_down)) }}
          - and: !input only_if

actions:
  - choose:
      - alias: The button was pressed
        conditions:
          - condition: trigger
            id: button
        sequence:
          - action: mqtt.publish
            data:
              topic: "scenewise/{{ trigger.event.data.action.split('/')[2] }}/command"
              qos: 1
              payload: >-
                {{ {'command': 'teach', 'label': 'clutter', 'request': context.id,
                    'events': [trigger.event.data.action.split('/')[3]]} | to_json }}
          - wait_template: >-
              {{ devices | map('device_entities') | sum(start=[])
                 | select('is_state_attr', 'request', context.id) | list | count > 0 }}
            timeout: 30
          - variables:
              answer: >-
                {{ devices | map('device_entities') | sum(start=[])
                   | select('is_state_attr', 'request', context.id) | first | default('') }}
              effect: "{{ (state_attr(answer, 'effect') or '') if answer else '' }}"
          - alias: Only a lesson that will not work is worth another notification
            condition: template
            value_template: >-
              {{ not (answer and state_attr(answer, 'ok')) or effect.startswith('Only this event') }}
          - domain: mobile_app
            type: notify
            device_id: !input phone
            message: >-
              {{ trigger.event.data.action.split('/')[2] }} did not learn from that:
              {{ (state_attr(answer, 'error') or effect).rstrip('.') if answer else 'it gave no answer' }}.

      - alias: Alerts were missed
        conditions: "{{ 'missed' in trigger.to_state.attributes }}"
        sequence:
          - variables:
              missed: >-
                {% set found = namespace(parts=[]) %}
                {% for group in trigger.to_state.attributes.missed
                   if not wanted or group.label | lower in wanted or group.kind in wanted %}
                {% set found.parts = found.parts + [group.label ~ ' (' ~ group.count ~ ')'] %}
                {% endfor %}
                {{ found.parts }}
          - condition: template
            value_template: "{{ missed | count > 0 }}"
          - domain: mobile_app
            type: notify
            device_id: !input phone
            message: >-
              {% set alert = trigger.to_state.attributes -%}
              Missed by {{ alert.camera }}{{ ' at ' ~ alert.place if alert.place else '' }}
              between {{ alert.first | timestamp_custom('%a %H:%M') }}
              and {{ alert.last | timestamp_custom('%a %H:%M') }}: {{ missed | join(', ') }}.

    default:
      - variables:
          hour_over: "{{ as_timestamp(now()) + 3600 }}"
      - alias: Notify, and then once more, silently, with the event's best picture
        repeat:
          count: "{{ 1 if is_busy else 2 }}"
          sequence:
            - wait_template: >-
                {{ repeat.first or device_entities(device_id(trigger.entity_id)) | select('match', 'image[.]')
                   | select('is_state_attr', 'id', trigger.to_state.attributes.id)
                   | map('state_attr', 'slot') | reject('none') | list | count > 0 }}
              timeout: {minutes: 10}
            # The camera reuses a fixed set of slots, so the folder does not grow.
            - variables:
                picture: >-
                  {{ device_entities(device_id(trigger.entity_id)) | select('match', 'image[.]')
                     | select('is_state_attr', 'id', trigger.to_state.attributes.id) | first
                     | default('') }}
                slot: >-
                  {{ none if not picture else trigger.to_state.attributes.slot if repeat.first
                     else state_attr(picture, 'slot') }}
                file: "scenewise/{{ this.entity_id.split('.')[1] }}/{{ device_id(trigger.entity_id) ~ '-' if devices | count > 1 else '' }}{{ slot | int(0) }}.jpg"
            - if: "{{ slot is not none }}"
              then:
                - action: image.snapshot
                  continue_on_error: true
                  target:
                    entity_id: "{{ picture }}"
                  data:
                    filename: "{{ media_folder.rstrip('/') }}/{{ file }}"
            # The camera names the next picture's event before it sends that picture. So if the name
            # still stands, the file holds this event's picture; if not, none is better than a wrong one.
            - variables:
                has_picture: >-
                  {{ slot is not none and is_state_attr(picture, 'id', trigger.to_state.attributes.id) }}
            - condition: template
              value_template: "{{ repeat.first or has_picture }}"
            - domain: mobile_app
              type: notify
              device_id: !input phone
              continue_on_error: true
              title: "Camera {{ trigger.to_state.attributes.camera }}"
              message: >-
                {% set alert = trigger.to_state.attributes -%}
                {% if alert.get('text') %}{{ alert.text }}{% else -%}
                {{ alert.label[:1] | upper ~ alert.label[1:] }}
                {{ 'crossed ' ~ alert.place ~ ' (' ~ alert.direction ~ ')' if alert.direction
                   else 'entered ' ~ alert.place if alert.place else 'seen' }}{% endif %}
              data: >-
                {% set alert = trigger.to_state.attributes %}
                {% set link = {'url': alert.url, 'clickAction': alert.url} if alert.get('url') else {} %}
                {% set quiet = {} if repeat.first else
                   {'alert_once': true, 'channel': 'Scenewise better picture', 'importance': 'low',
                    'push': {'sound': 'none', 'interruption-level': 'passive'}} %}
                {{ dict(dict(dict({'image': '/media/local/' ~ file} if has_picture else {}, **link), **quiet),
                        tag=alert.id, group=trigger.entity_id, ttl=0, priority='high',
                        actions=[] if alert.get('text') else
                                [{'action': button ~ alert.camera ~ '/' ~ alert.id,
                                  'title': 'This was nothing'}]) }}
      - if: "{{ cool_down > 0 }}"
        then:
          - delay: "{{ [hour_over - as_timestamp(now()), 0] | max | int }}"
