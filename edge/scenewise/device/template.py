"""The initial content of the settings file on a card."""

TEMPLATE = """\
# Scenewise: this camera's settings. Type between the quotes, save, and start the camera.
# It then leaves scenewise-report.txt beside this file, to say how it went.
#
# The camera takes passwords off the card, and leaves ******** in their place. Let those be, or
# type a new password over them. It acts only on what you have changed here since it last
# started, so nothing undoes what you set on its web page.

# The camera's name in alerts. One called porch is at https://porch.local:8080
name = ''

# The password for that page: 8 characters or more. With none, the page stays closed.
web_password = ''

# Your Wi-Fi, and the two letters of your country, such as GB, US or DE. A Pi Zero has only
# 2.4 GHz. Leave all three empty if it uses a cable, or already has Wi-Fi.
wifi_network = ''
wifi_password = ''
wifi_country = ''

# For notifications on your phone, subscribe to a topic in the ntfy app, with a name that nobody
# can guess, and give ntfy://<topic> here.
notify = ''

# Your MQTT broker, such as 'mqtt://homeassistant.local', and its login if it has one.
broker = ''
broker_user = ''
broker_password = ''

# Leave this empty for a camera module or a USB camera. For an IP camera, give its
# sub-stream: 'rtsp://user:password@address/stream2'
source = ''

# If the camera is mounted on its side or upside down, take the # away: 90, 180 or 270.
#rotation = 180

# Any other setting from the manual may follow. Put a password that holds a ' in "double quotes".
""".replace("\n", "\r\n")
